// Drives Firefox and WebKitGTK. Each `start` function tells `onStop` what to end, and gives a function that
// opens a tab. A tab has run(script), type(selector, text), pick(selector, path), reload() and close().
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { createServer } from 'node:net'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { vi } from 'vitest'
import WebSocket from 'ws'

/** WebDriver's code for the Enter key. */
export const enter = '\uE007'

/** Starts a program in a process group and a home of its own. `stop` ends and removes both. */
function start(home, command, args, env) {
  const child = spawn(command, args, { detached: true, env: { PATH: process.env.PATH, HOME: home, ...env } })
  let output = ''
  const hear = (text) => {
    output += text
  }
  for (const stream of [child.stdout, child.stderr]) stream.on('data', hear)
  child.on('error', (error) => hear(`${error.message}: CONTRIBUTING.md names the packages to install`))
  return {
    async printed(pattern) {
      const running = () => child.pid && child.exitCode === null
      await vi.waitUntil(() => pattern.test(output) || !running(), 60_000)
      if (!running()) throw new Error(`${command} stopped: ${output}`)
      return pattern.exec(output)[0]
    },
    async stop() {
      if (child.pid && child.exitCode === null && child.signalCode === null) {
        process.kill(-child.pid, 'SIGTERM')
        await once(child, 'exit')
      }
      rmSync(home, { recursive: true, force: true, maxRetries: 5 })
    },
  }
}

const newHome = () => mkdtempSync(join(tmpdir(), 'holdfast-browser-'))

/** Turns off telemetry, updates and each other request that Firefox makes by itself. */
const quietFirefox = {
  'app.normandy.enabled': false,
  'app.update.disabledForTesting': true,
  'browser.newtabpage.enabled': false,
  'browser.region.network.url': '',
  'browser.safebrowsing.downloads.enabled': false,
  'browser.safebrowsing.malware.enabled': false,
  'browser.safebrowsing.phishing.enabled': false,
  'browser.safebrowsing.update.enabled': false,
  'browser.startup.page': 0,
  'browser.topsites.contile.enabled': false,
  'datareporting.healthreport.uploadEnabled': false,
  'datareporting.policy.dataSubmissionEnabled': false,
  'datareporting.usage.uploadEnabled': false,
  'dom.push.connection.enabled': false,
  'extensions.getAddons.cache.enabled': false,
  'extensions.systemAddon.update.enabled': false,
  'extensions.update.enabled': false,
  'media.gmp-manager.updateEnabled': false,
  'network.captive-portal-service.enabled': false,
  'network.connectivity-service.enabled': false,
  'network.dns.disabled': true,
  'network.trr.mode': 5,
  'services.settings.server': 'data:,#remote-settings-dummy/v1',
  'telemetry.fog.test.localhost_port': -1,
  'toolkit.telemetry.enabled': false,
  'toolkit.telemetry.unified': false,
}

/** Debian has no geckodriver, so this uses WebDriver BiDi, which Firefox serves itself. */
export async function startFirefox(onStop) {
  const home = newHome()
  const prefs = Object.entries(quietFirefox).map(
    (pref) => `user_pref(${JSON.stringify(pref).slice(1, -1)});\n`,
  )
  writeFileSync(join(home, 'user.js'), prefs.join(''))
  const args = ['--headless', '--no-remote', '--profile', home, '--remote-debugging-port', '0', 'about:blank']
  // With this, Firefox refuses to connect to any other machine.
  const env = { MOZ_DISABLE_NONLOCAL_CONNECTIONS: '1', MOZ_CRASHREPORTER_DISABLE: '1' }
  const firefox = start(home, 'firefox-esr', args, env)
  onStop(firefox.stop)
  const socket = new WebSocket(`${await firefox.printed(/ws:\/\/127\.0\.0\.1:\d+(?=\s)/)}/session`)
  await once(socket, 'open')
  socket.on('message', (text) => {
    const answer = JSON.parse(text)
    socket.emit(`answer ${answer.id}`, answer)
  })
  let ids = 0
  async function call(method, params) {
    const id = ids++
    socket.send(JSON.stringify({ id, method, params }))
    const [{ result, error, message }] = await once(socket, `answer ${id}`)
    if (error) throw new Error(`${method}: ${message}`)
    return result
  }
  await call('session.new', { capabilities: {} })

  return async (url) => {
    const { context } = await call('browsingContext.create', { type: 'tab' })
    await call('browsingContext.navigate', { context, url, wait: 'complete' })
    async function evaluate(expression) {
      const answer = await call('script.evaluate', { expression, target: { context }, awaitPromise: true })
      if (answer.exceptionDetails) throw new Error(answer.exceptionDetails.text)
      return answer.result
    }
    const find = (selector) => `document.querySelector(${JSON.stringify(selector)})`
    return {
      run: async (script) => JSON.parse((await evaluate(`JSON.stringify((${script}) ?? null)`)).value),
      async type(selector, text) {
        await call('browsingContext.activate', { context })
        await evaluate(`${find(selector)}.focus()`)
        const actions = [...text].flatMap((value) => ['keyDown', 'keyUp'].map((type) => ({ type, value })))
        await call('input.performActions', { context, actions: [{ type: 'key', id: 'keys', actions }] })
      },
      async pick(selector, path) {
        const { sharedId } = await evaluate(find(selector))
        await call('input.setFiles', { context, element: { sharedId }, files: [path] })
      },
      reload: () => call('browsingContext.reload', { context, wait: 'complete' }),
      close: () => call('browsingContext.close', { context }),
    }
  }
}

async function freePort() {
  const listener = createServer().listen(0, '127.0.0.1')
  await once(listener, 'listening')
  const { port } = listener.address()
  await once(listener.close(), 'close')
  return port
}

/** WebKitGTK needs a display. Its MiniBrowser has no telemetry, and makes no request by itself. */
export async function startWebKit(onStop) {
  const display = start(newHome(), 'Xvfb', [
    '-displayfd',
    '1',
    '-nolisten',
    'tcp',
    '-screen',
    '0',
    '1280x900x24',
  ])
  onStop(display.stop)
  const env = {
    DISPLAY: `:${await display.printed(/^\d+$/m)}`,
    NO_AT_BRIDGE: '1',
    WEBKIT_DISABLE_COMPOSITING_MODE: '1',
  }
  const port = await freePort()
  onStop(start(newHome(), 'WebKitWebDriver', [`--port=${port}`], env).stop)
  let base = `http://127.0.0.1:${port}`
  async function call(path, body, method = 'POST') {
    const response = await fetch(base + path, { method, body: body && JSON.stringify(body) })
    const { value } = await response.json()
    if (!response.ok) throw new Error(`${path}: ${value.error} ${value.message}`)
    return value
  }
  await vi.waitFor(() => call('/status', undefined, 'GET'), 30_000)
  base += `/session/${(await call('/session', { capabilities: {} })).sessionId}`
  const first = await call('/window', undefined, 'GET')

  return async (url) => {
    await call('/window', { handle: first })
    const { handle } = await call('/window/new', { type: 'tab' })
    const inTab = (...request) => call('/window', { handle }).then(() => call(...request))
    async function type(selector, text) {
      const [id] = Object.values(await inTab('/element', { using: 'css selector', value: selector }))
      await call(`/element/${id}/value`, { text })
    }
    await inTab('/url', { url })
    return {
      run: (script) => inTab('/execute/sync', { script: `return ${script}`, args: [] }),
      type,
      pick: type,
      reload: () => inTab('/refresh', {}),
      close: () => inTab('/window', undefined, 'DELETE'),
    }
  }
}
