// Command agent serves an agent and a tool of its own. Run it, open
// http://127.0.0.1:8080, and send any text.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"log"
	"net/http"
	"strings"

	"github.com/holdfast-gateway/holdfast/gateway"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/store/embedded"
)

// step asks for the tool, and once that is settled, tells what came of it.
func step(ctx context.Context, turn *runtime.Turn) error {
	if turn.Step == 0 {
		args, err := json.Marshal(map[string]string{"text": turn.Prompt})
		turn.Call(runtime.CallRequest{Name: "shout", Args: args})
		return err
	}
	for run, err := range turn.History(ctx) { // the current run comes first
		if err == nil {
			turn.Text("The tool said: " + string(run.Messages[1].Calls[0].Output))
		}
		return err
	}
	return nil
}

func shout(_ context.Context, call runtime.Invocation) (any, error) {
	var args struct{ Text string }
	err := json.Unmarshal(call.Args, &args)
	return strings.ToUpper(args.Text), err
}

func main() {
	listen := flag.String("listen", "127.0.0.1:8080", "the address to serve on")
	flag.Parse()
	rt := must(runtime.Start(runtime.Config{
		Store: must(embedded.Open("holdfast-data", embedded.Options{})),
		Agent: runtime.AgentFunc(step),
		Tools: []runtime.Tool{{Name: "shout", NeedsApproval: true, Run: shout}},
	}))
	log.Fatal(http.ListenAndServe(*listen, must(gateway.New(gateway.Config{Runtime: rt}))))
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
