package gateway_test

import (
	"fmt"
	"net/http/httptest"
	"testing"

	"github.com/holdfast-gateway/holdfast/gateway"
	"github.com/holdfast-gateway/holdfast/gateway/gatewaytest"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
)

// BenchmarkPipelinedCommands shows whether a command costs more in a deeper queue.
func BenchmarkPipelinedCommands(b *testing.B) {
	for _, sessions := range []int{1, 2000} {
		for _, depth := range []int{200, 2000} {
			b.Run(fmt.Sprintf("sessions=%d/depth=%d", sessions, depth), func(b *testing.B) {
				server := httptest.NewServer(start(b, runtime.Config{}, &gateway.Config{}))
				b.Cleanup(server.Close)
				socket := gatewaytest.Dial(b, server.URL+"/ws", nil)
				for b.Loop() {
					for i := range depth {
						socket.Send(protocol.Frame{Type: protocol.Cancel, SessionID: fmt.Sprint("s", i%sessions)})
					}
					for range depth {
						socket.Answer()
					}
				}
				b.ReportMetric(float64(b.Elapsed())/float64(b.N*depth), "ns/command")
			})
		}
	}
}
