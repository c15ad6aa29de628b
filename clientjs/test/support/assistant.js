import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { mkdtempSync, readFileSync, rmSync } from 'node:fs'
import { createServer } from 'node:net'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { expect, onTestFinished } from 'vitest'
import { binary } from './server.js'

async function freePorts() {
  const probes = [createServer(), createServer()]
  await Promise.all(probes.map((probe) => once(probe.listen(0, '127.0.0.1'), 'listening')))
  const ports = probes.map((probe) => probe.address().port)
  await Promise.all(probes.map((probe) => once(probe.close(), 'close')))
  return ports
}

/** Starts examples/assistant with the command of `make example`, and learns the rest from what it prints. */
export async function startAssistant(env = {}) {
  const [PORT, GATEWAY_PORT] = await freePorts()
  const DATA_DIR = mkdtempSync(join(tmpdir(), 'holdfast-assistant-'))
  const child = spawn('npm', ['run', '--silent', 'example:assistant', '--', binary], {
    cwd: fileURLToPath(new URL('../..', import.meta.url)),
    env: { PATH: process.env.PATH, HOME: process.env.HOME, PORT, GATEWAY_PORT, DATA_DIR, ...env },
    detached: true,
  })
  // Each service shares its output, which therefore closes only when all have ended.
  const closed = once(child, 'close')
  let output = ''
  for (const stream of [child.stdout, child.stderr]) {
    stream.on('data', (text) => {
      output += text
    })
  }
  onTestFinished(async ({ task }) => {
    if (task.result.state === 'fail') console.log(output)
    // As Ctrl-C does.
    if (child.exitCode === null) process.kill(-child.pid, 'SIGINT')
    await closed
    rmSync(DATA_DIR, { recursive: true })
  })
  const url = `http://127.0.0.1:${PORT}`
  const gateway = `http://127.0.0.1:${GATEWAY_PORT}`
  for (const text of [`Open ${url}`, gateway]) await expect.poll(() => output).toContain(text)

  const printed = (pattern) => [...output.matchAll(new RegExp(pattern, 'g'))].at(-1)[1]
  const passwordOf = (name) => printed(`Log in as ${name} .* password (\\S+)`)
  return {
    url,
    gateway,
    passwordOf,
    database: join(DATA_DIR, 'app.db'),
    secret: (name) => readFileSync(join(DATA_DIR, `${name}.secret`), 'utf8'),
    signal: (service, signal) => process.kill(Number(printed(`${service} has the pid (\\d+)`)), signal),
    /** Logs in with no page, and gives a function that calls the app's API. */
    async logIn(name) {
      const login = await (await call(`${url}/api/login`, '', { name, password: passwordOf(name) })).text()
      return (path, body) => call(`${url}/api/${path}`, login, body)
    },
  }
}

export const call = (url, token, body) =>
  fetch(url, {
    method: body ? 'POST' : 'GET',
    headers: { authorization: `Bearer ${token}`, 'content-type': 'application/json' },
    body: body && JSON.stringify(body),
  })
