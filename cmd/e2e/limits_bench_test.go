//go:build linux

package e2e

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// BenchmarkBystander times one user's prompts up to their acks, while another user
// sends all that 20 sockets can. The flood has a few seconds' start, to use up its burst.
func BenchmarkBystander(b *testing.B) {
	for _, flood := range []struct{ name, frame string }{
		{"alone", ""},
		{"pings", `{"type":"ping"}`},
		{"prompts", `{"type":"prompt","sessionId":"SID","text":"/stream 1 0"}`},
		{"large prompts", `{"type":"prompt","sessionId":"SID","text":"/stream 1 0 ` + strings.Repeat("x", 1<<20-20) + `"}`},
		{"huge bad frames", `{"type":"ping","junk":[` + strings.Repeat("0,", 4_000_000) + `0]}`},
	} {
		b.Run(flood.name, func(b *testing.B) {
			server := serveWithAuth(b, "--metrics-listen", "127.0.0.1:0")
			var flooders sync.WaitGroup
			b.Cleanup(flooders.Wait) // after the connections have been closed
			for i := 0; i < 20 && flood.frame != ""; i++ {
				// Frames leave in large writes, or the flooder would slow the bystander within this process.
				frame := clientFrame(0x81, strings.Replace(flood.frame, "SID", fmt.Sprint(i), 1))
				frames, conn := strings.Repeat(frame, 1+100_000/len(frame)), sendRaw(b, server, upgradeWith(asUser(b, "flooder")))
				_ = conn.SetDeadline(time.Time{})
				flooders.Go(func() { _, _ = io.Copy(io.Discard, conn) })
				flooders.Go(func() { writeUntilError(conn, frames) })
			}
			time.Sleep(5 * time.Second)
			socket := server.Dial(asUser(b, "bystander")...)
			var took []time.Duration
			cpu := metricsOf(b, server)["process_cpu_seconds_total"]
			for b.Loop() {
				time.Sleep(20 * time.Millisecond) // within the bystander's own rate
				start := time.Now()
				socket.Do(promptOf(fmt.Sprint(len(took)%100), "", "/stream 1 0"))
				took = append(took, time.Since(start))
			}
			b.ReportMetric((metricsOf(b, server)["process_cpu_seconds_total"]-cpu)/b.Elapsed().Seconds(), "server-cores")
			slices.Sort(took)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(took[len(took)/2].Seconds()*1000, "p50-ms")
			b.ReportMetric(took[len(took)*99/100].Seconds()*1000, "p99-ms")
		})
	}
}
