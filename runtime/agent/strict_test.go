package agent_test

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
)

// The rules by which strict providers refuse a request. They share no code with the agents.

func validName(name string) bool {
	return regexp.MustCompile(`^[a-zA-Z0-9_-]{1,64}$`).MatchString(name)
}

func blank(text string) bool { return strings.TrimSpace(text) == "" }

// pairing checks that each call gets one result before anything else is said.
type pairing struct{ open, used []string }

func (p *pairing) call(id, name string, args gjson.Result) error {
	switch {
	case id == "" || slices.Contains(p.used, id):
		return fmt.Errorf("call id %q is empty or used twice", id)
	case !validName(name):
		return fmt.Errorf("bad tool name %q", name)
	case !args.IsObject() || !gjson.Valid(args.Raw):
		return fmt.Errorf("arguments %q are not a JSON object", args.Raw)
	}
	p.open, p.used = append(p.open, id), append(p.used, id)
	return nil
}

func (p *pairing) result(id string) error {
	i := slices.Index(p.open, id)
	if i < 0 {
		return fmt.Errorf("result %q has no call", id)
	}
	p.open = slices.Delete(p.open, i, i+1)
	return nil
}

func (p *pairing) settled() error {
	if len(p.open) > 0 {
		return fmt.Errorf("calls %q have no result", p.open)
	}
	return nil
}

func strictOpenAI(request gjson.Result) error {
	var calls pairing
	var errs []error
	previous := "system"
	for i, m := range request.Get("messages").Array() {
		role, content := m.Get("role").Str, m.Get("content").String()
		follows := map[string]string{"user": "system assistant", "assistant": "user tool", "tool": "assistant tool"}[role]
		if !strings.Contains(follows, previous) && (i > 0 || role != "system") {
			errs = append(errs, fmt.Errorf("role %q after %q", role, previous))
		}
		if role == "tool" {
			errs = append(errs, calls.result(m.Get("tool_call_id").Str))
		} else {
			errs = append(errs, calls.settled())
		}
		if blank(content) && len(m.Get("tool_calls").Array()) == 0 {
			errs = append(errs, fmt.Errorf("empty %s turn", role))
		}
		for _, call := range m.Get("tool_calls").Array() {
			errs = append(errs, calls.call(call.Get("id").Str, call.Get("function.name").Str, gjson.Parse(call.Get("function.arguments").Str)))
			if strings.HasPrefix(call.Get("id").Str, thoughtfulID) && m.Get("reasoning_content").Str != thought {
				errs = append(errs, errors.New("a turn with calls lost its reasoning_content"))
			}
		}
		previous = role
	}
	if previous != "user" && previous != "tool" || !request.Get("stream").Bool() {
		errs = append(errs, errors.New("the request is not streamed, or does not end with a user's or a tool's turn"))
	}
	return errors.Join(append(errs, calls.settled())...)
}

func strictAnthropic(request gjson.Result) error {
	var calls pairing
	var errs []error
	messages := request.Get("messages").Array()
	for i, m := range messages {
		blocks := m.Get("content").Array()
		if m.Get("role").Str != []string{"user", "assistant"}[i%2] || len(blocks) == 0 {
			return fmt.Errorf("turn %d is empty, or has the wrong role", i)
		}
		for j, b := range blocks {
			switch b.Get("type").Str {
			case "text":
				if blank(b.Get("text").Str) {
					errs = append(errs, errors.New("blank text block"))
				}
				if i%2 == 0 {
					errs = append(errs, calls.settled())
				}
			case "thinking":
				if b.Get("signature").Str != sign(b.Get("thinking").Str) || j == len(blocks)-1 {
					errs = append(errs, errors.New("a thinking block is altered, unsigned or last"))
				}
			case "tool_use":
				errs = append(errs, calls.call(b.Get("id").Str, b.Get("name").Str, b.Get("input")))
				if strings.HasPrefix(b.Get("id").Str, thoughtfulID) && blocks[0].Get("thinking").Str != thought {
					errs = append(errs, errors.New("a turn with calls lost its thinking"))
				}
			case "tool_result":
				errs = append(errs, calls.result(b.Get("tool_use_id").Str))
			}
		}
		if i%2 == 0 {
			errs = append(errs, calls.settled())
		}
	}
	if len(messages)%2 == 0 || request.Get("max_tokens").Int() <= 0 || !request.Get("stream").Bool() {
		errs = append(errs, errors.New("the request does not end with a user's turn, or lacks max_tokens or stream"))
	}
	return errors.Join(errs...)
}

func TestStrictRulesRefuseBadHistories(t *testing.T) {
	const user = `{"role":"user","content":"hi"}`
	call := func(args string) string {
		return `{"role":"assistant","tool_calls":[{"id":"a","function":{"name":"f","arguments":"` + args + `"}}]}`
	}
	const result = `{"role":"tool","tool_call_id":"a","content":"x"}`
	const blockUser = `{"role":"user","content":[{"type":"text","text":"hi"}]}`
	said := func(blocks string) string { return `{"role":"assistant","content":[` + blocks + `]}` }
	for _, c := range []struct {
		check    func(gjson.Result) error
		messages []string
		want     string
	}{
		{strictOpenAI, []string{user, call("{}"), user}, "no result"},
		{strictOpenAI, []string{user, `{"role":"assistant","content":"x"}`, result}, "no call"},
		{strictOpenAI, []string{user, `{"role":"assistant","content":""}`, user}, "empty assistant"},
		{strictOpenAI, []string{user, call("{"), result}, "not a JSON object"},
		{strictOpenAI, []string{user, call("{}"), result, call("{}"), result}, "used twice"},
		{strictAnthropic, []string{blockUser, said(""), blockUser}, "empty"},
		{strictAnthropic, []string{blockUser, said(`{"type":"tool_use","id":"a","name":"f","input":{}}`), blockUser}, "no result"},
		{strictAnthropic, []string{blockUser, said(`{"type":"thinking","thinking":"x","signature":"y"},{"type":"text","text":"z"}`), blockUser}, "altered"},
	} {
		request := `{"stream":true,"max_tokens":1,"messages":[` + strings.Join(c.messages, ",") + `]}`
		if err := c.check(gjson.Parse(request)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", request, err, c.want)
		}
	}
}
