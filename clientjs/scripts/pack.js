// Installs the packed client into two empty projects, plain Node and Vite with React, and runs both
// against the server. It needs the npm registry.
import { execFileSync } from 'node:child_process'
import { cpSync, mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { fileURLToPath, pathToFileURL } from 'node:url'
import { launch, see, send, visit } from '../test/support/browser.js'
import { startServer } from '../test/support/server.js'

const root = fileURLToPath(new URL('..', import.meta.url))
const { devDependencies } = JSON.parse(readFileSync(join(root, 'package.json'), 'utf8'))
const folder = mkdtempSync(join(tmpdir(), 'holdfast-pack-'))
const run = (cwd, ...[command, ...args]) =>
  execFileSync(command, args, { cwd, stdio: ['ignore', 'inherit', 'inherit'] })

function project(name, packages, compilerOptions) {
  const at = join(folder, name)
  mkdirSync(at)
  writeFileSync(join(at, 'package.json'), '{"type": "module", "private": true}')
  const options = { strict: true, target: 'ES2022', ...compilerOptions }
  writeFileSync(join(at, 'tsconfig.json'), JSON.stringify({ compilerOptions: options }))
  const tarball = join(
    folder,
    readdirSync(folder).find((file) => file.endsWith('.tgz')),
  )
  const versions = ['typescript', ...packages].map((name) => `${name}@${devDependencies[name] ?? 'latest'}`)
  run(at, 'npm', 'install', '--loglevel=error', '--prefer-offline', tarball, ...versions)
  return at
}

function plainNode(server) {
  // With no DOM library, and with the package's own declarations checked.
  const at = project('node', ['ws', '@types/ws', '@types/node'], {
    module: 'NodeNext',
    lib: ['ES2022'],
    types: ['node'],
  })
  const source = `import { createClient, createSessions, socketLink } from '@holdfast/client'
    import { sseLink } from '@holdfast/client/sse'
    import WebSocket from 'ws'
    const url = '${server.url}'
    for (const link of [socketLink, sseLink]) {
      const client = createClient({ url, link, WebSocket })
      const session = client.session('node')
      const { runId } = await session.prompt('/stream 3 0')
      await new Promise((done) => session.subscribe(({ run }) => run?.runId === runId && run.status === 'completed' && done(run)))
      // @ts-expect-error The types are real ones, and not any.
      session.getSnapshot().nodes[0].txet
      client.close()
    }
    console.log('plain Node:', await createSessions({ url }).get('node'))`
  writeFileSync(join(at, 'main.ts'), source)
  run(at, 'npx', 'tsc')
  run(at, 'node', 'main.js')
}

async function viteAndReact(server) {
  const packages = ['vite', 'react', 'react-dom', '@types/react', '@types/react-dom', 'react-markdown']
  const at = project('vite', packages, { module: 'preserve', jsx: 'react-jsx', noEmit: true })
  for (const file of ['react-chat', 'shared', 'globals.d.ts']) {
    cpSync(join(root, 'examples', file), join(at, file), { recursive: true })
  }
  writeFileSync(
    join(at, 'index.html'),
    '<main id="root"></main><script type="module" src="./react-chat/main.tsx"></script>',
  )
  run(at, 'npx', 'tsc')
  const vite = await import(pathToFileURL(join(at, 'node_modules/vite/dist/node/index.js')))
  await vite.build({ root: at, logLevel: 'error', define: { GATEWAY_URL: JSON.stringify(server.url) } })
  const site = await vite.preview({ root: at, preview: { host: '127.0.0.1', port: 0 } })
  const browser = await launch()
  try {
    const [url] = site.resolvedUrls.local
    await server.kill()
    await server.start(['--allow-origin', new URL(url).origin])
    const problems = []
    const page = await visit(browser, url, problems)
    await send(page, 'hello')
    await see(page, 'notes.md')
    if (problems.length) throw new Error(problems.join('\n'))
    console.log('Vite and React: built, type-checked, and answered in Chromium')
  } finally {
    await Promise.all([browser.close(), site.close()])
  }
}

const server = await startServer()
try {
  run(root, 'npm', 'pack', '--loglevel=error', '--pack-destination', folder)
  plainNode(server)
  await viteAndReact(server)
} finally {
  await server.stop()
  rmSync(folder, { recursive: true })
}
