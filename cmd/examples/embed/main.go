// Command embed mounts the gateway at /chat/ of its own router, behind its own
// cookie login. Run it, and open http://127.0.0.1:8080/login?name=you.
package main

import (
	"context"
	"crypto/rand"
	"flag"
	"log"
	"net/http"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/holdfast-gateway/holdfast/gateway"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/store/embedded"
	"github.com/rs/zerolog"
)

// logins stands for an application's own sessions. It asks for no password.
type logins struct{ users sync.Map }

func (l *logins) login(w http.ResponseWriter, r *http.Request) {
	secret := rand.Text()
	l.users.Store(secret, r.FormValue("name"))
	http.SetCookie(w, &http.Cookie{Name: "login", Value: secret, HttpOnly: true, SameSite: http.SameSiteLaxMode})
	http.Redirect(w, r, "/chat/", http.StatusSeeOther)
}

func (l *logins) authenticate(_ context.Context, c gateway.Credentials) (*gateway.Principal, error) {
	if c.Request == nil {
		return nil, nil // an auth frame: this login has no tokens
	}
	for _, cookie := range c.Request.CookiesNamed("login") {
		if name, ok := l.users.Load(cookie.Value); ok {
			return &gateway.Principal{Sub: name.(string)}, nil
		}
	}
	return nil, nil
}

func greet(_ context.Context, turn *runtime.Turn) error {
	turn.Text("Hello, " + turn.User + ". You said: " + turn.Prompt)
	return nil
}

func run(ctx context.Context, listen string) error {
	logger := zerolog.New(os.Stderr).With().Timestamp().Logger()
	store, err := embedded.Open("holdfast-data", embedded.Options{Log: logger})
	if err != nil {
		return err
	}
	defer store.Close()
	rt, err := runtime.Start(runtime.Config{Store: store, Agent: runtime.AgentFunc(greet), MaxRunsPerUser: 10, Log: logger})
	if err != nil {
		return err
	}
	defer rt.Close()
	users := &logins{}
	gw, err := gateway.New(gateway.Config{Runtime: rt, Auth: users.authenticate, Log: logger})
	if err != nil {
		return err
	}
	defer gw.Close()

	router := http.NewServeMux()
	router.HandleFunc("/login", users.login)
	router.Handle("/chat/", http.StripPrefix("/chat", gw))
	server := &http.Server{Addr: listen, Handler: router, ReadHeaderTimeout: 10 * time.Second}
	failed := make(chan error, 1)
	go func() { failed <- server.ListenAndServe() }()
	select {
	case err = <-failed:
	case <-ctx.Done():
		drain, cancel := context.WithTimeout(context.Background(), 20*time.Second)
		defer cancel()
		rt.Drain(drain)
	}
	return err
}

func main() {
	listen := flag.String("listen", "127.0.0.1:8080", "the address to serve on")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, *listen)
	if stop(); err != nil {
		log.Fatal(err)
	}
}
