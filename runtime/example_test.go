package runtime_test

import (
	"context"
	"fmt"
	"log"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/store/embedded"
)

// An agent asks for a tool in its first step, and reads the result in its second.
func ExampleAgent() {
	said := make(chan string)
	agent := runtime.AgentFunc(func(ctx context.Context, turn *runtime.Turn) error {
		if turn.Step == 0 {
			turn.Call(runtime.CallRequest{Name: "whoami"})
			return nil
		}
		for run, err := range turn.History(ctx) {
			if err == nil {
				said <- string(run.Messages[1].Calls[0].Output)
			}
			return err
		}
		return nil
	})
	whoami := runtime.Tool{Name: "whoami", Run: func(_ context.Context, call runtime.Invocation) (any, error) {
		return call.User, nil
	}}

	store, err := embedded.OpenMemory()
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close()
	rt, err := runtime.Start(runtime.Config{Store: store, Agent: agent, Tools: []runtime.Tool{whoami}})
	if err != nil {
		log.Fatal(err)
	}
	defer rt.Close()

	// The same runId twice is one run.
	prompt := runtime.Command{
		Session: runtime.Key{Space: "team", ID: "a"}, User: "user-1",
		Body: protocol.PromptCommand{RunID: "r1", Text: "Who am I?"},
	}
	fmt.Println(*rt.Do(context.Background(), prompt).Duplicate, *rt.Do(context.Background(), prompt).Duplicate)
	fmt.Println(<-said)
	// Output:
	// false true
	// "user-1"
}
