package e2e

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/coder/websocket"
)

// BenchmarkBystander times one user's prompts up to their acks, while another user
// sends all that 20 sockets can. The flood has used up its burst when the timing starts.
func BenchmarkBystander(b *testing.B) {
	for _, flood := range []struct{ name, frame string }{
		{"alone", ""},
		{"pings", `{"type":"ping"}`},
		{"prompts", `{"type":"prompt","sessionId":"SID","text":"/stream 1 0"}`},
		{"large prompts", `{"type":"prompt","sessionId":"SID","text":"/stream 1 0 ` + strings.Repeat("x", 1<<20-20) + `"}`},
		{"huge bad frames", `{"type":"ping","junk":[` + strings.Repeat("0,", 4_000_000) + `0]}`},
	} {
		b.Run(flood.name, func(b *testing.B) {
			server := serveWithAuth(b)
			ctx, stop := context.WithCancel(b.Context())
			var flooders sync.WaitGroup
			defer flooders.Wait()
			defer stop()
			for i := 0; i < 20 && flood.frame != ""; i++ {
				socket, frame := server.Dial(asUser(b, "flooder")...), []byte(strings.Replace(flood.frame, "SID", fmt.Sprint(i), 1))
				flooders.Go(func() {
					for err := error(nil); err == nil; {
						_, _, err = socket.Read(ctx)
					}
				})
				flooders.Go(func() {
					for err := error(nil); err == nil; {
						err = socket.Write(ctx, websocket.MessageText, frame)
					}
				})
			}
			time.Sleep(3 * time.Second)
			socket := server.Dial(asUser(b, "bystander")...)
			var took []time.Duration
			for b.Loop() {
				time.Sleep(20 * time.Millisecond) // within the bystander's own rate
				start := time.Now()
				socket.Do(promptOf(fmt.Sprint(len(took)%100), "", "/stream 1 0"))
				took = append(took, time.Since(start))
			}
			slices.Sort(took)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(took[len(took)/2].Seconds()*1000, "p50-ms")
			b.ReportMetric(took[len(took)*99/100].Seconds()*1000, "p99-ms")
		})
	}
}
