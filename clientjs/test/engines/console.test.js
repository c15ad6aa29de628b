import { mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { afterAll, afterEach, beforeAll, beforeEach, describe, expect, onTestFinished, test } from 'vitest'
import { startDrawing } from '../support/drawing.js'
import { enter, startFirefox, startWebKit } from '../support/engines.js'
import { startProxy } from '../support/proxy.js'
import { startServer } from '../support/server.js'
import { fold, textsOf, tokensOf, upTo } from '../support/views.js'

const endless = '/stream 100000 5'
const textIn = (tab, selector) =>
  tab.run(`[...document.querySelectorAll('${selector}')].map((it) => it.textContent)`)
const see = (tab, text) => expect.poll(async () => (await textIn(tab, 'main'))[0]).toContain(text)
const send = (tab, text) => tab.type('#prompt', text + enter)
const tokens = async (tab) => tokensOf((await textIn(tab, '.reply .text')).at(-1) ?? '')

async function streams(tab) {
  const before = (await tokens(tab)).length
  await expect.poll(async () => (await tokens(tab)).length).toBeGreaterThan(before)
}

describe.each([
  ['Firefox', startFirefox],
  ['WebKitGTK', startWebKit],
])('%s', (_, startBrowser) => {
  const stops = []
  const tabs = new Set()
  let openTab
  let server
  let net
  let id
  let sessions = 0

  beforeAll(async () => {
    server = await startServer()
    net = await startProxy(server)
    stops.push(server.stop, net.close)
    openTab = await startBrowser((stop) => stops.push(stop))
  }, 120_000)
  beforeEach(() => {
    id = `s${sessions++}`
  })
  afterEach(async () => {
    for (const tab of tabs) await close(tab)
  })
  afterAll(async () => {
    for (const stop of stops.reverse()) await stop()
  })

  async function open(query = '', url = net.url) {
    const tab = await openTab(`${url}/${query}#session=${id}`)
    tabs.add(tab)
    await see(tab, 'Live')
    return tab
  }

  function close(tab) {
    tabs.delete(tab)
    return tab.close()
  }

  /** Stops the endless stream, and checks that each tab shows what the log holds. */
  async function finish() {
    await [...tabs][0].type('#stop', enter)
    for (const tab of tabs) {
      await see(tab, 'Stopped.')
      const logged = textsOf(fold(await server.log(id)), 'message.assistant')
      expect(await textIn(tab, '.reply .text')).toEqual(logged.map((text) => text.trim()))
      const shown = await tokens(tab)
      expect(shown).toEqual(upTo(shown.length))
    }
  }

  test('a reload keeps the answer and the draft', async () => {
    const tab = await open()
    await send(tab, endless)
    await streams(tab)
    await tab.type('#prompt', 'a draft')
    await tab.reload()
    await streams(tab)
    expect(await tab.run(`document.getElementById('prompt').value`)).toBe('a draft')
    await finish()
  })

  test('a prompt that is sent offline runs once, and resumes after a cut and a killed server', async () => {
    const tab = await open()
    net.setOffline(true)
    await see(tab, 'Reconnecting')
    await send(tab, endless)
    await see(tab, 'Sending')
    net.setOffline(false)
    await streams(tab)
    net.cut()
    await streams(tab)
    await server.kill()
    await server.start()
    await see(tab, 'Superseded')
    await streams(tab)
    await finish()
    expect(textsOf(fold(await server.log(id)))).toEqual([endless])
  })

  test('an uploaded picture reaches the agent whole, and is drawn after a reload', async () => {
    const drawing = await startDrawing()
    const folder = mkdtempSync(join(tmpdir(), 'holdfast-upload-'))
    onTestFinished(() => drawing.stop().then(() => rmSync(folder, { recursive: true })))
    const path = join(folder, 'café 1.png')
    writeFileSync(path, Buffer.from(drawing.picture.split(',')[1], 'base64'))
    const tab = await open('', drawing.url)
    await tab.pick('#picker', path)
    await see(tab, 'café 1.png')
    await send(tab, 'look')
    await see(tab, 'Completed')
    const sent = drawing.posted[0].messages[0].parts.find(({ type }) => type === 'file')
    expect(sent).toMatchObject({ url: drawing.picture, filename: 'café 1.png' })
    await tab.reload()
    const widths = () => tab.run(`[...document.querySelectorAll('#nodes img')].map((it) => it.naturalWidth)`)
    await expect.poll(widths).toEqual([1, 1])
  })

  test('three tabs share one socket, and go on when their leader closes', async () => {
    const leader = await open('?link=tabs')
    await send(leader, endless)
    const rest = [await open('?link=tabs'), await open('?link=tabs')]
    for (const tab of rest) await streams(tab)
    await expect.poll(net.sockets).toBe(1)
    await close(leader)
    for (const tab of rest) await streams(tab)
    await expect.poll(net.sockets).toBe(1)
    await finish()
  })
})
