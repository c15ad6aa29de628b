package e2e

import (
	"bufio"
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast-gateway/holdfast/cmd/internal/testkit"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// shown is a command of the README, with the output that stands below it.
type shown struct {
	command string
	output  []string
}

func readmeCommands(t *testing.T) (commands []shown) {
	readme, err := os.ReadFile(filepath.Join(testkit.Root(), "README.md"))
	require.NoError(t, err)
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(string(readme), -1) {
		for line := range strings.Lines(block[1]) {
			if output, ok := strings.CutPrefix(strings.TrimSpace(line), "# "); ok {
				commands[len(commands)-1].output = append(commands[len(commands)-1].output, output)
			} else {
				command, _, _ := strings.Cut(line, "  #")
				commands = append(commands, shown{command: strings.TrimSpace(command)})
			}
		}
	}
	return commands
}

// talks reports whether the command is part of the session with a running server.
func (s shown) talks() bool { return strings.Contains(s.command, "127.0.0.1:8080/") }

// playReadmeSession runs those commands as they stand, but for the port, and compares their
// output. wscat hangs up once it has shown that, and not by the clock.
func playReadmeSession(t *testing.T, url string) {
	played := 0
	for _, s := range readmeCommands(t) {
		if !s.talks() {
			continue
		}
		command := strings.ReplaceAll(s.command, "127.0.0.1:8080", strings.TrimPrefix(url, "http://"))
		cmd := exec.CommandContext(t.Context(), "sh", "-c", regexp.MustCompile(` -w \S+`).ReplaceAllString(command, " -w 60"))
		cmd.Dir = filepath.Join(testkit.Root(), "clientjs") // where npx finds wscat
		stdin, err := cmd.StdinPipe()
		require.NoError(t, err)
		stdout, err := cmd.StdoutPipe()
		require.NoError(t, err)
		cmd.Stderr = cmd.Stdout
		require.NoError(t, cmd.Start())
		pattern := regexp.MustCompile("(?s)" + strings.ReplaceAll(regexp.QuoteMeta(strings.Join(s.output, "…")), "…", ".*"))
		var output strings.Builder
		for lines := bufio.NewScanner(stdout); lines.Scan(); {
			output.WriteString(lines.Text() + "\n")
			if pattern.MatchString(output.String()) {
				_ = stdin.Close() // wscat exits when its input ends
			}
		}
		require.NoError(t, cmd.Wait(), "%s\n%s", s.command, &output)
		require.Regexp(t, pattern, output.String(), s.command)
		played++
	}
	require.Equal(t, 4, played)
}

func TestTheReadmesCommandsDoWhatItShows(t *testing.T) {
	t.Parallel()
	playReadmeSession(t, testkit.Serve(t, nil).URL)
	for _, s := range readmeCommands(t) {
		if args, ok := strings.CutPrefix(s.command, "go run ./cmd/holdfast serve"); ok {
			// No prompt is sent, so no vendor is called.
			server := testkit.Serve(t, []string{"OPENAI_API_KEY=unused", "ANTHROPIC_API_KEY=unused"}, strings.Fields(args)...)
			require.Contains(t, args+" demo", server.Dial().Hello.Agent)
			server.Stop()
		} else if !s.talks() {
			require.Contains(t, []string{"make test", "make client", "make dist", "CGO_ENABLED=0 go install ./cmd/holdfast"}, s.command,
				"neither this test nor make test-install runs it")
		}
	}
}

// anchors gives the fragment of each heading of a page, as GitHub spells it.
func anchors(t *testing.T, page string) (fragments []string) {
	text, err := os.ReadFile(page)
	require.NoError(t, err)
	prose := regexp.MustCompile("(?ms)^```.*?^```").ReplaceAllString(string(text), "")
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.+)`).FindAllStringSubmatch(prose, -1) {
		words := regexp.MustCompile(`[^\pL\pN_ -]`).ReplaceAllString(strings.ToLower(heading[1]), "")
		fragments = append(fragments, strings.ReplaceAll(words, " ", "-"))
	}
	return fragments
}

func TestEachLinkAndTestThatTheDocsNameExists(t *testing.T) {
	t.Parallel()
	pages, _ := filepath.Glob(filepath.Join(testkit.Root(), "docs", "*.md"))
	top, _ := filepath.Glob(filepath.Join(testkit.Root(), "*.md"))
	examples, _ := filepath.Glob(filepath.Join(testkit.Root(), "clientjs", "examples", "*", "*.md"))
	var tests strings.Builder
	for _, dir := range []string{"cmd", "gateway", "protocol", "runtime"} {
		require.NoError(t, filepath.WalkDir(filepath.Join(testkit.Root(), dir), func(path string, _ os.DirEntry, err error) error {
			if strings.HasSuffix(path, "_test.go") {
				source, _ := os.ReadFile(path)
				tests.Write(source)
			}
			return err
		}))
	}
	for _, page := range slices.Concat(pages, top, examples) {
		text, err := os.ReadFile(page)
		require.NoError(t, err)
		for _, link := range regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`).FindAllStringSubmatch(string(text), -1) {
			target := filepath.Join(filepath.Dir(page), cmp.Or(link[1], filepath.Base(page)))
			if _, err := os.Stat(target); assert.NoError(t, err, page) && link[2] != "" {
				assert.Contains(t, anchors(t, target), link[2], "%s links to %s", page, link[0])
			}
		}
		for _, name := range regexp.MustCompile("`(Test\\w+)`").FindAllSubmatch(text, -1) {
			assert.True(t, strings.Contains(tests.String(), "func "+string(name[1])+"("), "%s names %s", page, name[1])
		}
	}
}
