package agent_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/holdfast-gateway/holdfast/runtime/agent"
)

var numberedWord = regexp.MustCompile(`w\d+\.`)

// wordsIn gives the numbered words of a text, sorted.
func wordsIn(text string) string {
	return strings.Join(slices.Sorted(slices.Values(numberedWord.FindAllString(text, -1))), "")
}

// randomReply mixes four messages with calls, thoughts and snapshots. kept has the words that must be left.
func randomReply(random *rand.Rand) (events []string, kept string) {
	texts, ids := map[string]string{}, []string{"a", "b", "c", "d"}
	for n := range 25 {
		id, word := ids[random.IntN(len(ids))], fmt.Sprintf("w%d.", n)
		switch random.IntN(10) {
		case 0:
			events = append(events, opens(id))
		case 1:
			events = append(events, closes(id))
		case 2:
			events = append(events, callsTool(fmt.Sprint("x", n), "f", "{}"), toolResult(fmt.Sprint("x", n), "r"))
		case 3:
			events = append(events, ev("REASONING_MESSAGE_CHUNK", `'messageId':'t','delta':'Hm'`))
		case 4:
			texts[id] = word
			var messages []string
			for _, id := range ids {
				messages = append(messages, stated(id, texts[id]))
			}
			events = append(events, snapshotOf(messages...))
		default:
			events, texts[id] = append(events, says(id, word)), texts[id]+word
		}
	}
	if random.IntN(2) == 0 {
		events, texts = append(events, snapshotOf(stated("a", texts["a"]), stated("renamed", texts["b"]))), map[string]string{"a": texts["a"], "b": texts["b"]}
	}
	return append(events, finished()), wordsIn(fmt.Sprint(texts))
}

func TestAGUIAnyMixOfEventsShowsAndSendsBackEachWordOnce(t *testing.T) {
	t.Parallel()
	seed, err := strconv.ParseUint(os.Getenv("HOLDFAST_TEST_SEED"), 10, 64)
	if err != nil {
		seed = rand.Uint64()
	}
	t.Logf("HOLDFAST_TEST_SEED=%d", seed)
	random, replies := rand.New(rand.NewPCG(seed, 0)), make(chan []string, 1)
	w := start(t, aguiAPI(), agent.Config{}, func(x exchange) { x.send(<-replies...) })
	for i := 0; i < 40 && !t.Failed(); i++ {
		s := w.session(fmt.Sprint("s", i))
		events, kept := randomReply(random)
		replies <- events
		equal(t, "shown", wordsIn(s.ask("hi").shown()), kept)
		replies <- []string{finished()}
		s.ask("next")
		equal(t, "sent back", wordsIn(conversation(s.request(-1))), kept)
		if t.Failed() {
			t.Log(strings.Join(events, "\n"))
		}
	}
}
