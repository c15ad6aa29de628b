package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/holdfast-gateway/holdfast/cmd/internal/testkit"
	"github.com/holdfast-gateway/holdfast/protocol"
)

// mcpProgram is a server on MCP's TypeScript SDK. Over HTTP, Express refuses a body past 100 kB with a page of HTML.
const mcpProgram = `
import { createRequire } from "node:module";
const require = createRequire(process.argv[2] + "/");
const { McpServer } = require("@modelcontextprotocol/sdk/server/mcp.js");
const server = new McpServer({ name: "shared", version: "1" });
const text = (text, more) => ({ content: [{ type: "text", text }], ...more });
const latch = () => { let open; const opened = new Promise((resolve) => { open = resolve; }); return { open, opened }; };
const full = latch(), released = latch();
let waiting = 0;

server.registerTool("hold", {}, async () => {
	process.stdout.write("holding... ");
	if (++waiting === 100) full.open();
	await released.opened;
	return text("Found 2.", { structuredContent: { ids: [7, 8] } });
});
server.registerTool("gather", {}, async () => { await full.opened; return text("all wait"); });
server.registerTool("deep", {}, () => {
	let value = [];
	for (let i = 0; i < 2000; i++) value = [value];
	return text("", { structuredContent: { value } });
});
server.registerTool("release", {}, async () => {
	await server.server.ping();
	server.registerTool("查询", {}, () => text("found"));
	released.open();
	return text("released");
});

if (process.argv[3] === "stdio") {
	const { StdioServerTransport } = require("@modelcontextprotocol/sdk/server/stdio.js");
	console.log("Server started");
	await server.connect(new StdioServerTransport());
} else {
	const { StreamableHTTPServerTransport } = require("@modelcontextprotocol/sdk/server/streamableHttp.js");
	const transport = new StreamableHTTPServerTransport({ sessionIdGenerator: () => crypto.randomUUID() });
	await server.connect(transport);
	const app = require("@modelcontextprotocol/sdk/server/express.js").createMcpExpressApp();
	app.all("/mcp", (req, res) => transport.handleRequest(req, res, req.body));
	const web = app.listen(0, "127.0.0.1", () => console.log("http://127.0.0.1:" + web.address().port + "/mcp"));
}
`

// mcpEntry gives the entry of an MCP file for mcpProgram.
func mcpEntry(t *testing.T, transport string) map[string]any {
	args := []string{agentFile(t, "server.mjs", mcpProgram), filepath.Join(testkit.Root(), "clientjs"), transport}
	entry := map[string]any{"allow": []string{"hold", "gather", "deep", "release", "查询"}}
	if transport == "stdio" {
		entry["command"], entry["args"] = "node", args
		return entry
	}
	url, err := bufio.NewReader(agentHelper(t, append([]string{"node"}, args...)...)).ReadString('\n')
	if err != nil {
		t.Fatalf("the MCP server did not start: %v", err)
	}
	entry["url"] = url
	return entry
}

func TestOneBadMCPCallFailsNoOtherSession(t *testing.T) {
	t.Parallel()
	fixtures := `{"match":{"hasToolResult":true},"response":{"content":"Done."}}`
	for prompt, call := range map[string]string{
		"hold": `"hold"`, "gather": `"gather"`, "deep": `"deep"`, "release": `"release"`, "search": `"Cha_Xun"`,
		"large": `"gather","arguments":{"text":"` + strings.Repeat("x", 110_000) + `"}`,
	} {
		if !strings.Contains(call, "arguments") {
			call += `,"arguments":{}`
		}
		fixtures += fmt.Sprintf(`,{"match":{"userMessage":%q},"chunkSize":8192,"response":{"toolCalls":[{"name":%s}]}}`, prompt, call)
	}
	model := agentAimock(t, fixtures, "")
	for transport, large := range map[string]string{
		"stdio": "[gather completed: all wait]",
		"http":  `[gather failed: MCP server "s" answered with status 413 (Request Entity Too Large), so the call may or may not have taken effect]`,
	} {
		t.Run(transport, func(t *testing.T) {
			file, _ := json.Marshal(map[string]any{"mcpServers": map[string]any{"s": mcpEntry(t, transport)}})
			server := testkit.Serve(t, nil, "--agent", "openai", "--agent-url", model+"/v1", "--model", "m",
				"--mcp", agentFile(t, "mcp.json", string(file)), "--max-runs-per-user", "200", "--max-sockets-per-user", "200")
			prompt := func(session, text string) agentChat {
				c := agentChat{server.Dial(), t}
				c.Do(protocol.Frame{Type: "resume", SessionID: session})
				c.Do(protocol.Frame{Type: protocol.Prompt, SessionID: session, RunID: "r", Text: text})
				return c
			}
			var others []agentChat
			for i := range 100 {
				others = append(others, prompt(fmt.Sprint("other", i), "hold"))
			}
			prompt("a", "gather").expect("r", "[gather completed: all wait]Done. run.completed")
			prompt("b", "large").expect("r", large+"Done. run.completed")
			prompt("c", "deep").expect("r", `[deep failed: MCP server "s" sent an answer nested more than 1000 deep, …]Done. run.completed`)
			prompt("d", "release").expect("r", "[release completed: released]Done. run.completed")
			for _, c := range others {
				c.expect("r", "[hold completed: Found 2.\n"+`{"ids":[7,8]}]Done. run.completed`)
			}
			if transport == "stdio" { // Over HTTP the news comes on another stream, and so at no fixed moment.
				prompt("e", "search").expect("r", "[Cha_Xun completed: found]Done. run.completed")
			}
		})
	}
}
