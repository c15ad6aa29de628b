//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"time"

	"github.com/holdfast-gateway/holdfast/cmd/bench/crowd"
	"github.com/holdfast-gateway/holdfast/cmd/internal/instance"
)

// nginxConfig passes streams on as they come, in one process, and logs nothing.
const nginxConfig = `daemon off; master_process off; pid nginx.pid;
events { worker_connections 4096; }
http {
	access_log off;
	client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
	upstream model { server %s; keepalive 1024; }
	server {
		listen %s backlog=4096;
		location / { proxy_pass %s://model; proxy_http_version 1.1; proxy_set_header Connection ""; proxy_buffering off; }
	}
}
`

// nginx stands between the crowd and the mock.
func (l *lab) nginx(ctx context.Context, secure bool) func(*server) error {
	return func(s *server) error {
		s.dialect = completionsDialect{}
		mock, err := l.mock(ctx, s, secure)
		if err != nil {
			return err
		}
		free, err := listenLocally()
		if err != nil {
			return err
		}
		address, config := free.Addr().String(), filepath.Join(s.dir, "nginx.conf")
		scheme, upstream, _ := strings.Cut(mock, "://")
		if err := errors.Join(free.Close(), save(config, fmt.Appendf(nil, nginxConfig, upstream, address, scheme))); err != nil {
			return err
		}
		const announce = `echo "http://$0"; PATH=$PATH:/usr/sbin exec nginx "$@"`
		err = s.serve(ctx, instance.Command{Args: append(on(l.serverCore), "sh", "-c", announce, address, "-e", "stderr", "-p", s.dir, "-c", config)})
		for began := time.Now(); err == nil && time.Since(began) < 10*time.Second; time.Sleep(10 * time.Millisecond) {
			if conn, err := net.Dial("tcp", address); err == nil {
				return conn.Close()
			}
		}
		return errors.Join(err, errors.New("nginx does not start; is it installed?"))
	}
}

// completionsDialect asks a model itself, in Chat Completions.
type completionsDialect struct{}

func (completionsDialect) stream(_ string, tokens, rate int) crowd.Script {
	return crowd.Script{
		Path: "/openai/chat/completions", SSE: true, Key: "content",
		Body:    fmt.Appendf(nil, `{"model":"paced","stream":true,"messages":[{"role":"user","content":%q}]}`, streamPrompt(tokens, rate)),
		Inspect: func([]byte) (bool, error) { return false, nil },
	}
}
