package main

import (
	"os"
	"time"

	"github.com/holdfast-gateway/holdfast/runtime/logqueue"
	"github.com/mattn/go-isatty"
	"github.com/rs/zerolog"
)

type logFlag struct {
	LogLevel string `default:"info" enum:"debug,info,warn,error" help:"The least level to log: debug, info, warn or error."`
}

// logger writes to standard error: readably on a terminal, and as JSON elsewhere. It never blocks.
func (f logFlag) logger() (zerolog.Logger, *logqueue.Queue) {
	zerolog.TimeFieldFormat = "2006-01-02T15:04:05.000Z07:00"
	log := zerolog.New(os.Stderr)
	if isatty.IsTerminal(os.Stderr.Fd()) {
		log = zerolog.New(zerolog.ConsoleWriter{Out: os.Stderr, TimeFormat: time.TimeOnly})
	}
	level, _ := zerolog.ParseLevel(f.LogLevel) // kong has checked it
	return logqueue.New(log.Level(level).With().Timestamp().Logger())
}
