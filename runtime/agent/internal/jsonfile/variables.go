package jsonfile

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/joho/godotenv"
	"github.com/tailscale/hujson"
	"github.com/tidwall/gjson"
)

var (
	variable      = regexp.MustCompile(`\$\{(?:env:)?([^}:]+(?::[^-}][^}]*)?)(:-[^}]*)?\}`)
	notInVariable = regexp.MustCompile(`[^\pL\pN]`)
)

// editorVariables gives the values that an editor would fill into the file at path, whose list of inputs may be nil.
func editorVariables(path string, inputs *hujson.Value) map[string]string {
	known := map[string]string{"/": string(filepath.Separator), "pathSeparator": string(filepath.Separator)}
	home, err := os.UserHomeDir()
	if err == nil {
		known["userHome"] = home
	}
	if cwd, err := os.Getwd(); err == nil {
		project := projectFolder(path, cwd, home)
		for _, name := range []string{"workspaceFolder", "workspaceFolder:" + filepath.Base(project), "workspaceRoot", "CLAUDE_PROJECT_DIR"} {
			known[name] = project
		}
		known["workspaceFolderBasename"], known["cwd"] = filepath.Base(project), cwd
	}
	if inputs != nil {
		for _, input := range gjson.ParseBytes(inputs.Pack()).Array() {
			if value := input.Get("default"); value.Exists() {
				known["input:"+input.Get("id").String()] = value.String()
			}
		}
	}
	return known
}

// projectFolder gives the folder that holds the file, or its editor's folder such as .vscode.
// A file in the home folder is for all projects, and must not open the whole home to a server.
func projectFolder(path, cwd, home string) string {
	if !filepath.IsAbs(path) {
		path = filepath.Join(cwd, path)
	}
	folder := filepath.Dir(path)
	if strings.HasPrefix(filepath.Base(folder), ".") {
		folder = filepath.Dir(folder)
	}
	if folder == filepath.Clean(home) {
		return cwd
	}
	return folder
}

// Expander fills in ${NAME}, ${env:NAME}, ${NAME:-default} and ${input:id}, and keeps an error.
type Expander struct {
	// known holds the values for names that the environment lacks.
	known map[string]string
	// Trusted lets it fill in Holdfast's own variables, which tool servers never get.
	Trusted bool
	Err     error
}

// Expand gives a text with its variables filled in.
func (x *Expander) Expand(text string) string {
	return variable.ReplaceAllStringFunc(text, func(reference string) string {
		parts := variable.FindStringSubmatch(reference)
		name, fallback := parts[1], parts[2]
		value, set := os.LookupEnv(name)
		missing := fmt.Errorf("the environment variable %s is not set", name)
		if id, isInput := strings.CutPrefix(name, "input:"); isInput && !set {
			stored := "INPUT_" + strings.ToUpper(notInVariable.ReplaceAllString(id, "_"))
			value, set = os.LookupEnv(stored)
			missing = fmt.Errorf("%s is not set; an editor would ask for it, and Holdfast reads it from the environment variable %s", name, stored)
		} else if strings.Contains(name, ":") {
			missing = fmt.Errorf("only an editor can fill in %s; write the value, or ${NAME} for an environment variable", reference)
		}
		if !set {
			value, set = x.known[name]
		}
		switch {
		case isOurs(name) && !x.Trusted:
			x.Err = fmt.Errorf("%s is Holdfast's own, and is not given to tool servers", name)
		case !set && fallback == "":
			x.Err = missing
		}
		return cmp.Or(value, strings.TrimPrefix(fallback, ":-"))
	})
}

// Path is like Expand, and also takes ~ for the home folder.
func (x *Expander) Path(text string) string {
	if text == "~" || strings.HasPrefix(text, "~/") {
		text = "${userHome}" + text[1:]
	}
	return x.Expand(text)
}

// Scalar expands a string, or gives a number or boolean that was left unquoted.
func (x *Expander) Scalar(raw json.RawMessage) string {
	var text string
	switch {
	case raw[0] == '{' || raw[0] == '[':
		x.Err = errors.New("each of args, env and headers must be a string")
	case json.Unmarshal(raw, &text) != nil:
		return string(raw)
	}
	return x.Expand(text)
}

// Values expands each value as Scalar does.
func (x *Expander) Values(raw map[string]json.RawMessage) map[string]string {
	values := make(map[string]string, len(raw))
	for name, value := range raw {
		values[name] = x.Scalar(value)
	}
	return values
}

// AddEnvFile adds the variables of a .env file that env lacks, but not Holdfast's own, which the same file may hold.
func (x *Expander) AddEnvFile(env map[string]string, path string) {
	if !filepath.IsAbs(path) {
		path = filepath.Join(x.known["workspaceFolder"], path)
	}
	data, err := os.ReadFile(path)
	if err == nil {
		data, err = decodeText(data)
	}
	if err != nil {
		x.Err = cmp.Or(x.Err, fmt.Errorf("cannot read its envFile: %w", err))
		return
	}
	values, err := godotenv.UnmarshalBytes(data)
	if err != nil {
		x.Err = fmt.Errorf("its envFile %s must be lines of NAME=VALUE", path) // The parser would quote the values.
	}
	for name, value := range values {
		if _, set := env[name]; !set && name != "" && !isOurs(name) {
			env[name] = value
		}
	}
}

func isOurs(variable string) bool { return strings.HasPrefix(strings.ToUpper(variable), "HOLDFAST_") }
