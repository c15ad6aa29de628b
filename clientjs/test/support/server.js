import { spawn } from 'node:child_process'
import { createHmac } from 'node:crypto'
import { once } from 'node:events'
import { existsSync, mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join, resolve } from 'node:path'
import { fileURLToPath } from 'node:url'

const root = resolve(fileURLToPath(import.meta.url), '../../..')
export const binary = resolve(root, process.env.HOLDFAST_TEST_BINARY ?? '../bin/holdfast')

const secret = 'a secret for tests only, of a length that the server accepts'
/** The environment of a server that wants tokens from `sign`. */
export const withLogin = { HOLDFAST_JWT_SECRET: secret }

export function sign(sub, { seconds = 3600, key = secret, ...claims } = {}) {
  const part = (value) => Buffer.from(JSON.stringify(value)).toString('base64url')
  const body = `${part({ alg: 'HS256', typ: 'JWT' })}.${part({ sub, exp: Math.ceil(Date.now() / 1000 + seconds), ...claims })}`
  return `${body}.${createHmac('sha256', key).update(body).digest('base64url')}`
}

/** Starts the built binary on a free port and a new store. */
export async function startServer({ args = [], env = {} } = {}) {
  if (!existsSync(binary)) {
    throw new Error(
      `no server at ${binary}: run "go build -o bin/holdfast ./cmd/holdfast", or set HOLDFAST_TEST_BINARY`,
    )
  }
  const directory = mkdtempSync(join(tmpdir(), 'holdfast-test-'))
  const clean = Object.fromEntries(
    Object.entries(process.env).filter(([name]) => !name.startsWith('HOLDFAST_')),
  )
  let child

  const server = {
    port: 0,
    url: '',
    /** All that it has printed. */
    output: '',
    store: join(directory, 'store'),
    /** Starts it again, on the same port. */
    async start(more = []) {
      const flags = [
        'serve',
        '--listen',
        `127.0.0.1:${server.port}`,
        '--store',
        server.store,
        ...args,
        ...more,
      ]
      child = spawn(binary, flags, { env: { ...clean, ...env } })
      child.stderr.on('data', (text) => {
        server.output += text
      })
      let printed = ''
      ;[server.url, server.port] = await new Promise((found, failed) => {
        child.on('exit', () => failed(new Error(`the server stopped: ${server.output}`)))
        child.stdout.on('data', (text) => {
          printed += text
          server.output += text
          const match = /http:\/\/127\.0\.0\.1:(\d+)(?=\D)/.exec(printed)
          if (match) found(match)
        })
      })
    },
    async kill() {
      if (child.kill('SIGKILL')) await once(child, 'exit')
    },
    async stop() {
      await server.kill()
      rmSync(directory, { recursive: true, force: true })
    },
    /** Calls a route below /api/sessions. */
    async call(path, body, token) {
      const headers = token ? { authorization: `Bearer ${token}` } : {}
      const init = { headers, method: body ? 'POST' : 'GET', body: body && JSON.stringify(body) }
      const response = await fetch(`${server.url}/api/sessions/${path}`, init)
      if (!response.ok) throw new Error(`${path}: ${await response.text()}`)
      return response.json()
    },
    /** A session's whole log, read without the client. */
    async log(sessionId, token) {
      let events = []
      for (let hasMore = true; hasMore; ) {
        const before = events[0]?.seq ?? Number.MAX_SAFE_INTEGER
        const page = await server.call(`${sessionId}/history?before=${before}&limit=1000`, undefined, token)
        events = page.events.concat(events)
        hasMore = page.hasMore
      }
      return events
    },
  }
  await server.start()
  return server
}
