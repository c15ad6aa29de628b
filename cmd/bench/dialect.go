//go:build linux

package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	centrifugal "github.com/centrifugal/protocol"
	"github.com/holdfast-gateway/holdfast/cmd/bench/crowd"
	"github.com/holdfast-gateway/holdfast/protocol"
)

// dialect is how a server's clients ask for things. A name is a session or a channel.
type dialect interface {
	// stream starts a stream and reads it.
	stream(name string, tokens, rate int) crowd.Script
}

// recovering is the dialect of a server that keeps what it has sent.
type recovering interface {
	// attach reads a stream from its start, whether or not that lies in the past.
	attach(name string) crowd.Script
	// resume goes on from the place that a frame gave a stream's reader, as the server's
	// own client does. It reports false if the frame gives none.
	resume(name string, frame []byte) (crowd.Script, bool)
}

func streamPrompt(tokens, rate int) string { return fmt.Sprintf("/stream %d %d", tokens, rate) }

type holdfastDialect struct{}

func (d holdfastDialect) stream(name string, tokens, rate int) crowd.Script {
	return d.socket(protocol.Frame{Type: protocol.Prompt, SessionID: name, Text: streamPrompt(tokens, rate)})
}

func (d holdfastDialect) attach(name string) crowd.Script {
	return d.socket(protocol.Frame{Type: protocol.Resume, SessionID: name, Compact: true})
}

func (d holdfastDialect) resume(name string, frame []byte) (crowd.Script, bool) {
	var got struct{ Events []protocol.Event }
	if json.Unmarshal(frame, &got) != nil || len(got.Events) == 0 {
		return crowd.Script{}, false
	}
	seen := got.Events[0]
	return d.socket(protocol.Frame{Type: protocol.Resume, ID: "1", SessionID: name, After: &seen.Seq, AfterTime: &seen.Time, Window: 20, Compact: true}), true
}

func (holdfastDialect) socket(first protocol.Frame) crowd.Script {
	return crowd.Script{
		Path: "/ws", Subprotocol: protocol.Subprotocol, First: protocol.AppendJSON(nil, first),
		Inspect: func(frame []byte) (bool, error) {
			if bytes.Contains(frame, []byte(`"type":"error"`)) || bytes.Contains(frame, []byte(protocol.RunFailed)) {
				return false, fmt.Errorf("the server said %.500s", frame)
			}
			return bytes.Contains(frame, []byte(`"type":"ack"`)), nil
		},
	}
}

type peerDialect struct{}

func (d peerDialect) stream(name string, tokens, rate int) crowd.Script {
	start := &centrifugal.RPCRequest{Method: name, Data: []byte(streamPrompt(tokens, rate))}
	return d.socket(&centrifugal.Command{Subscribe: &centrifugal.SubscribeRequest{Channel: name}}, &centrifugal.Command{Rpc: start})
}

func (d peerDialect) attach(name string) crowd.Script {
	return d.socket(&centrifugal.Command{Subscribe: &centrifugal.SubscribeRequest{Channel: name, Recover: true}})
}

func (d peerDialect) resume(name string, frame []byte) (crowd.Script, bool) {
	for replies := centrifugal.NewProtobufReplyDecoder(frame); ; {
		reply, err := replies.Decode()
		if err != nil {
			return crowd.Script{}, false
		} else if seen := reply.Subscribe; seen != nil {
			return d.socket(&centrifugal.Command{Subscribe: &centrifugal.SubscribeRequest{Channel: name, Recover: true, Epoch: seen.Epoch, Offset: seen.Offset}}), true
		}
	}
}

// socket sends the connect command and the others in one frame, as Centrifuge's own clients do.
func (peerDialect) socket(commands ...*centrifugal.Command) crowd.Script {
	var first []byte
	commands = append([]*centrifugal.Command{{Connect: &centrifugal.ConnectRequest{}}}, commands...)
	for i, command := range commands {
		command.Id = uint32(i + 1)
		encoded, _ := centrifugal.NewProtobufCommandEncoder().Encode(command) // any command can be encoded
		first = append(first, encoded...)
	}
	return crowd.Script{
		Path: "/", Subprotocol: "centrifuge-protobuf", Binary: true, First: first,
		Inspect: func(frame []byte) (ack bool, err error) {
			for replies := centrifugal.NewProtobufReplyDecoder(frame); ; {
				reply, err := replies.Decode()
				switch {
				case errors.Is(err, io.EOF):
					return ack, nil
				case err != nil:
					return false, err
				case reply.Error != nil:
					return false, fmt.Errorf("the peer said %s", reply.Error.Message)
				}
				ack = ack || int(reply.Id) == len(commands)
			}
		},
	}
}
