package main

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/alecthomas/kong"
	"github.com/stretchr/testify/require"
)

var update = flag.Bool("update", false, "rewrite docs/flags.md")

const flagsIntroduction = `# Commands and flags

This page is made from the same text as ~holdfast COMMAND --help~, and a test keeps them equal.

Each flag is also an environment variable: ~--max-runs~ is ~HOLDFAST_MAX_RUNS~, unless its row names another. Secrets are never flags. They come from a file, or from ~HOLDFAST_AGENT_KEY~, ~HOLDFAST_HOOK_SECRET~, ~HOLDFAST_JWT_SECRET~ and ~HOLDFAST_TOKEN~.

The exit code is 0 for success, 1 for a failure, and 2 for a command line that cannot be read. A second SIGINT or SIGTERM gives 130 or 143.
`

func code(text string) string {
	if text == "" {
		return ""
	}
	return "`" + strings.ReplaceAll(text, "|", `\|`) + "`"
}

func describe(t *testing.T, page *strings.Builder, command *kong.Node) {
	fmt.Fprintf(page, "\n## %s\n\n%s\n", command.Name, strings.TrimSpace(command.Help+" "+command.Detail))
	for _, arg := range command.Positional {
		fmt.Fprintf(page, "\n%s: %s\n", code(arg.Summary()), arg.Help)
	}
	groups, order := map[string][]*kong.Flag{}, []string{}
	for _, f := range command.Flags {
		var title string
		if f.Group != nil {
			title = f.Group.Title
		}
		if groups[title] == nil {
			order = append(order, title)
		}
		groups[title] = append(groups[title], f)
	}
	for _, title := range order {
		if title != "" {
			fmt.Fprintf(page, "\n### %s\n", title)
		}
		page.WriteString("\n| flag | default | |\n| --- | --- | --- |\n")
		for _, f := range groups[title] {
			require.NotEmpty(t, f.Help, "--%s has no help", f.Name)
			help := f.Help
			if len(f.Envs) > 0 && f.Envs[0] != "HOLDFAST_"+strings.ToUpper(strings.ReplaceAll(f.Name, "-", "_")) {
				help += " Variable: " + code(f.Envs[0]) + "."
			}
			fmt.Fprintf(page, "| %s | %s | %s |\n", code(strings.TrimSpace("--"+f.Name+" "+f.PlaceHolder)), code(f.Default), help)
		}
	}
}

func TestTheReferenceOfFlagsIsTheCodesOwn(t *testing.T) {
	const path = "../../docs/flags.md"
	var page strings.Builder
	page.WriteString(strings.ReplaceAll(flagsIntroduction, "~", "`"))
	for _, command := range newParser(t.Context(), &cli{}).Model.Children {
		describe(t, &page, command)
	}
	if *update {
		require.NoError(t, os.WriteFile(path, []byte(page.String()), 0o644))
	}
	written, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, page.String(), string(written), "run: go test ./cmd/holdfast -update")
}
