// Runs an example against a gateway of its own, with the demo agent and a temporary store.
import { execFileSync } from 'node:child_process'
import { once } from 'node:events'
import { createServer } from 'node:net'
import { fileURLToPath } from 'node:url'
import { context } from 'esbuild'
import { binary, startServer } from '../test/support/server.js'

const here = fileURLToPath(new URL('.', import.meta.url))

/** `use-chat` is no example, but the page on which the tests draw each kind of part with `useChat`. */
const folders = { 'react-chat': 'react-chat', 'use-chat': '../test/pages/use-chat' }

export async function startExample(name, args = []) {
  // The gateway must be told the page's origin, and the page the gateway's URL.
  const probe = createServer()
  await once(probe.listen(0, '127.0.0.1'), 'listening')
  const { port } = probe.address()
  const url = `http://127.0.0.1:${port}`
  const server = await startServer({ args: ['--allow-origin', url, ...args] })
  const bundler = await context({
    absWorkingDir: here,
    entryPoints: [{ in: `${folders[name]}/main.tsx`, out: 'main' }, 'index.html', 'page.css'],
    define: { GATEWAY_URL: JSON.stringify(server.url) },
    loader: { '.html': 'copy' },
    outdir: '.',
    bundle: true,
    format: 'esm',
    write: false,
    allowOverwrite: true,
  })
  await once(probe.close(), 'close')
  await bundler.serve({ host: '127.0.0.1', port })
  return { url, server, stop: () => Promise.all([bundler.dispose(), server.stop()]) }
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  if (!process.env.HOLDFAST_TEST_BINARY) {
    console.log('Building the server. The first time takes a minute or two.')
    const env = { ...process.env, CGO_ENABLED: '0' }
    execFileSync('go', ['build', '-o', binary, './cmd/holdfast'], {
      cwd: `${here}../..`,
      env,
      stdio: 'inherit',
    })
  }
  const example = await startExample(process.argv[2])
  console.log(`Open ${example.url} (the console is at ${example.server.url}). Ctrl-C stops.`)
  for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, example.stop)
}
