//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/centrifugal/centrifuge"
	"github.com/holdfast-gateway/holdfast/cmd/internal/instance"
	"github.com/holdfast-gateway/holdfast/runtime/agent/demo"
)

// peerCmd is Centrifuge as a process of its own. An RPC, whose method is a channel
// and whose data is a /stream prompt, starts a stream.
type peerCmd struct {
	// Join is the number of tokens in a publication.
	Join int `default:"1"`
	// Redis is the path of its socket. With none, history is in memory.
	Redis string
	// The rest are Centrifuge's own switches.
	WriteDelay                time.Duration
	Timer, OffReadLoop, Lists bool
}

// tuning is a set-up of the peer.
type tuning struct {
	peerCmd
	gogc  int
	redis bool
}

func (t tuning) String() string {
	text := fmt.Sprintf("write delay %v, GOGC %d", t.WriteDelay, t.gogc)
	for i, set := range []bool{t.Timer, t.OffReadLoop, t.Lists} {
		if set {
			text += ", " + []string{"WriteWithTimer", "ProcessCommandsOffReadLoop", "UseLists"}[i]
		}
	}
	return text
}

func (l *lab) peer(ctx context.Context, t tuning) func(*server) error {
	return func(s *server) (err error) {
		s.dialect, s.recovering = peerDialect{}, peerDialect{}
		if t.redis {
			if t.Redis, err = l.redis(ctx, s); err != nil {
				return err
			}
		}
		return s.serve(ctx, instance.Command{Env: []string{fmt.Sprint("GOGC=", t.gogc)}, Args: append(on(l.serverCore), l.self, "peer",
			fmt.Sprint("--join=", max(t.Join, 1)), "--redis="+t.Redis, fmt.Sprint("--write-delay=", t.WriteDelay),
			fmt.Sprint("--timer=", t.Timer), fmt.Sprint("--off-read-loop=", t.OffReadLoop), fmt.Sprint("--lists=", t.Lists))})
	}
}

// redis starts one on the server's core, on a Unix socket, which is its cheapest way in.
func (l *lab) redis(ctx context.Context, s *server) (socket string, err error) {
	socket = filepath.Join(s.dir, "redis.sock")
	cmd := instance.Command{Args: append(on(l.serverCore), "redis-server", "--port", "0", "--unixsocket", socket,
		"--dir", s.dir, "--save", "", "--appendonly", "yes", "--appendfsync", "always")}.Cmd()
	if err := cmd.Start(); err != nil {
		return "", err
	}
	s.counted = append(s.counted, cmd.Process.Pid)
	s.stops = append(s.stops, func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	for began := time.Now(); time.Since(began) < 10*time.Second && ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
		if _, err := os.Stat(socket); err == nil {
			return socket, nil
		}
	}
	return "", errors.New("redis-server does not start; is it installed?")
}

// Run serves until the process is killed.
func (p *peerCmd) Run(ctx context.Context) error {
	node, err := centrifuge.New(centrifuge.Config{})
	if err != nil {
		return err
	}
	if p.Redis != "" {
		shard, err := centrifuge.NewRedisShard(node, centrifuge.RedisShardConfig{Address: "unix://" + p.Redis})
		if err != nil {
			return err
		}
		broker, err := centrifuge.NewRedisBroker(node, centrifuge.RedisBrokerConfig{Shards: []*centrifuge.RedisShard{shard}, UseLists: p.Lists})
		if err != nil {
			return err
		}
		node.SetBroker(broker)
	}
	node.OnConnecting(func(context.Context, centrifuge.ConnectEvent) (centrifuge.ConnectReply, error) {
		return centrifuge.ConnectReply{
			Credentials: &centrifuge.Credentials{}, MaxMessagesInFrame: -1, WriteDelay: p.WriteDelay, WriteWithTimer: p.Timer,
		}, nil
	})
	node.OnConnect(func(c *centrifuge.Client) {
		c.OnSubscribe(func(_ centrifuge.SubscribeEvent, reply centrifuge.SubscribeCallback) {
			reply(centrifuge.SubscribeReply{Options: centrifuge.SubscribeOptions{EnableRecovery: true}}, nil)
		})
		c.OnRPC(func(e centrifuge.RPCEvent, reply centrifuge.RPCCallback) {
			var tokens, rate int
			_, err := fmt.Sscanf(string(e.Data), "/stream %d %d", &tokens, &rate)
			reply(centrifuge.RPCReply{}, err)
			go p.publish(ctx, node, e.Method, tokens, rate)
		})
	})
	if err := node.Run(); err != nil {
		return err
	}
	return serveLocally(centrifuge.NewWebsocketHandler(node, centrifuge.WebsocketConfig{
		ReadBufferSize: 512, UseWriteBufferPool: true, ProcessCommandsOffReadLoop: p.OffReadLoop,
		WriteTimeout: time.Minute, PingPongConfig: centrifuge.PingPongConfig{PongTimeout: -1},
	}))
}

// publish runs one stream. If a publication fails, its reader finds the gap.
func (p *peerCmd) publish(ctx context.Context, node *centrifuge.Node, channel string, tokens, rate int) {
	history := centrifuge.WithHistory(behind, 10*time.Minute)
	var data []byte
	sent := 0
	_ = demo.Stream(ctx, tokens, rate, func(token string) {
		if data == nil {
			data = append(make([]byte, 0, 12+p.Join*(len(token)+1)), `{"text":"`...)
		}
		data = append(data, token...)
		if sent++; sent%p.Join == 0 || sent == tokens {
			_, _ = node.Publish(channel, append(data, `"}`...), history)
			data = nil
		}
	})
}

// serveLocally serves on a free loopback port, and prints its URL.
func serveLocally(handler http.Handler) error {
	listener, err := listenLocally()
	if err != nil {
		return err
	}
	fmt.Println("http://" + listener.Addr().String())
	return http.Serve(listener, handler)
}

func listenLocally() (net.Listener, error) {
	config := net.ListenConfig{KeepAlive: -1} // as Holdfast's, which saves system calls on each connection
	config.SetMultipathTCP(false)
	return config.Listen(context.Background(), "tcp", "127.0.0.1:0")
}
