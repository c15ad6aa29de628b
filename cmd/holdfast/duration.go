package main

import (
	"fmt"
	"time"

	str2duration "github.com/xhit/go-str2duration/v2"
)

// days is a duration that also takes d and w, as in 30d.
type days time.Duration

func (d *days) UnmarshalText(text []byte) error {
	parsed, err := str2duration.ParseDuration(string(text))
	if err != nil || parsed < 0 {
		return fmt.Errorf("expected a duration such as 30d, 12h or 90m, not %q", text)
	}
	*d = days(parsed)
	return nil
}
