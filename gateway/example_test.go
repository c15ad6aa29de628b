package gateway_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"

	"github.com/holdfast-gateway/holdfast/gateway"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent/demo"
	"github.com/holdfast-gateway/holdfast/runtime/store/embedded"
)

// The gateway under a path of a program's own router, with that program's login.
func ExampleNew() {
	store, err := embedded.OpenMemory()
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close()
	rt, err := runtime.Start(runtime.Config{Store: store, Agent: demo.Agent{}, Tools: demo.Tools()})
	if err != nil {
		log.Fatal(err)
	}
	gw, err := gateway.New(gateway.Config{Runtime: rt, Auth: func(_ context.Context, c gateway.Credentials) (*gateway.Principal, error) {
		if c.Token != "open-sesame" {
			return nil, fmt.Errorf("that token is unknown")
		}
		return &gateway.Principal{Sub: "user-1"}, nil
	}})
	if err != nil {
		log.Fatal(err)
	}
	defer gw.Close()
	defer rt.Close()
	router := http.NewServeMux()
	router.Handle("/chat/", http.StripPrefix("/chat", gw))

	for _, token := range []string{"guess", "open-sesame"} {
		request := httptest.NewRequest("POST", "/chat/api/sessions/a/prompt", strings.NewReader(`{"text":"hello","runId":"r1"}`))
		request.Header.Set("Authorization", "Bearer "+token)
		answer := httptest.NewRecorder()
		router.ServeHTTP(answer, request)
		_, _ = io.Copy(os.Stdout, answer.Body)
	}
	// Output:
	// {"type":"error","code":"unauthorized","message":"that token is unknown","retry":true}
	// {"type":"ack","sessionId":"a","runId":"r1","seq":0,"duplicate":false}
}
