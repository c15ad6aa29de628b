import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest'
import { click, launch, see, send, visit } from '../support/browser.js'
import { startServer } from '../support/server.js'

let browser
let server
beforeAll(async () => {
  ;[browser, server] = await Promise.all([launch(), startServer()])
})
afterAll(() => Promise.all([browser?.close(), server?.stop()]))

async function newContext() {
  const context = await browser.newContext()
  onTestFinished(() => context.close())
  return context
}

const declare = (sessionId, runId, name) =>
  server.call(`${sessionId}/prompt`, { text: '/browser', runId, tools: [{ name }] })

test('with three tabs, reloads and killed servers, each call runs once', async () => {
  await server.kill()
  await server.start(['--tool-timeout', '2s'])
  const context = await newContext()
  // The console's tool gives a date as a string. Here each use of that is counted, and differs.
  // The marks go into storage, since a console message can be lost in a reload.
  await context.addInitScript(() => {
    Date.prototype.toString = () => {
      const mark = `ran ${Math.random()}`
      localStorage.setItem(mark, '')
      return mark
    }
  })
  const results = async () => (await server.log('tabs')).filter(({ type }) => type === 'tool.result')
  await declare('tabs', 'unseen', 'local_time')
  await expect.poll(async () => (await server.call('tabs')).status).toBe('waiting')

  // Two tabs share a connection, and one has its own.
  const pages = await Promise.all(
    ['?link=tabs', '?link=tabs', ''].map((query) => visit(context, `${server.url}/${query}#session=tabs`)),
  )
  const ranSince = async (before = []) =>
    (await pages[0].evaluate(() => Object.keys(localStorage))).filter(
      (key) => key.startsWith('ran ') && !before.includes(key),
    )
  const rounds = [
    () => {},
    () => pages[0].reload(),
    () => server.kill().then(() => server.start(['--tool-timeout', '2s'])),
    () => Promise.all([pages[1].reload(), pages[2].reload()]),
  ]
  for (const [round, disturb] of rounds.entries()) {
    const before = round ? await ranSince() : []
    if (round) await declare('tabs', `r${round}`, 'local_time')
    await disturb()
    await expect.poll(async () => (await results()).length).toBe(round + 1)
    await expect.poll(async () => (await server.call('tabs')).status).toBe('idle')
    // A tab that was reloaded with its claim leaves the outcome unknown.
    const { status, output } = (await results())[round].data
    if (status === 'completed') await expect.poll(() => ranSince(before)).toEqual([output])
    else expect([status, (await ranSince(before)).length <= 1]).toEqual(['unknown', true])
  }
  const ran = await ranSince()
  expect(ran.length).toBeGreaterThan(0)
  expect(ran.length).toBeLessThanOrEqual(rounds.length)
})

test('the console answers a call by hand, and opens what an edit replaced as a fork', async () => {
  const problems = []
  await declare('edits', 'first', 'pick_colour')
  const page = await visit(await newContext(), `${server.url}/#session=edits`, problems)
  await see(page, 'waiting for a browser')
  await page.getByRole('textbox', { name: 'Result' }).fill('teal')
  await click(page, 'Send result')
  await see(page, 'The call of pick_colour is completed: "teal"')

  await page.locator('.prompt').hover()
  await click(page, 'Edit')
  await send(page, '/browser please')
  await see(page, 'The call of local_time is')
  await click(page, 'Open version 1')
  await see(page, 'The call of pick_colour is completed')
  const first = page.url()
  expect(first).not.toContain('session=edits')

  await page.locator('.prompt').hover()
  await click(page, 'Fork from here')
  await expect.poll(() => page.url()).not.toBe(first)
  await see(page, 'The call of pick_colour is completed')
  expect(problems).toEqual([])
})
