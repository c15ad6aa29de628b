// What people do in a console: type, reload, click twice, go back. The tests share a page, and each has a session.
import { createSessions } from '@holdfast/client'
import { afterAll, afterEach, beforeAll, beforeEach, describe, expect, test } from 'vitest'
import { click, launch, see, send, visit } from '../support/browser.js'
import { startProxy } from '../support/proxy.js'
import { sign, startServer, withLogin } from '../support/server.js'
import { fold, textsOf, upTo } from '../support/views.js'

const [ann, endless] = [sign('ann'), '/stream 100000 2']
const problems = []
let browser
let server
let net
let page
let id
let sessions = 0

const box = (tab = page) => tab.getByRole('textbox', { name: 'Prompt' })
const holds = (text, tab) => expect.poll(() => box(tab).inputValue()).toBe(text)
const prompts = () => expect.poll(async () => textsOf(fold(await server.log(id, ann))))
const prompt = (text, sessionId = id) => server.call(`${sessionId}/prompt`, { text }, ann)
const live = (tab = page) => tab.locator('#connection[data-status=open]').waitFor()
const open = (sessionId) =>
  page.evaluate(
    (sessionId) =>
      new Promise((resolve) => {
        addEventListener('hashchange', () => resolve(), { once: true })
        location.hash = `session=${sessionId}`
      }),
    sessionId,
  )

beforeAll(async () => {
  ;[browser, server] = await Promise.all([
    launch(),
    startServer({ env: withLogin, args: ['--max-prompt-bytes', '1000'] }),
  ])
  net = await startProxy(server)
  const context = await browser.newContext({
    viewport: { width: 1000, height: 600 },
    permissions: ['clipboard-read', 'clipboard-write'],
  })
  page = await visit(context, `${net.url}/#token=${ann}`, problems)
  await live()
})
beforeEach(() => {
  id = `s${sessions++}`
  return open(id)
})
afterEach(() => expect(problems.splice(0)).toEqual([]))
afterAll(() => Promise.all([browser?.close(), server?.stop(), net?.close()]))

describe('a draft', () => {
  test('survives Edit, a reload, another session and a closed tab', async () => {
    await send(page, '/stream 1 0')
    await see(page, 'Completed')
    await box().fill('my draft')
    await click(page, 'Edit')
    await box().fill('my edit')
    await page.reload()
    await holds('my edit')
    await click(page, 'Cancel edit')
    await holds('my draft')

    await click(page, 'New session')
    await holds('')
    await box().fill('never sent')
    await open(id)
    await holds('my draft')
    await click(page, 'New session')
    await holds('never sent')
    await box().fill('')

    const tab = await visit(page.context(), `${net.url}/#session=${id}&token=${ann}`, problems)
    await holds('my draft', tab)
    await tab.close()
  })

  test('survives a sign-in, whose dialog waits to be asked for, and is not another user’s', async () => {
    const tab = await visit(page.context(), 'about:blank', problems)
    // The server's refusal comes in mid-sentence.
    let first = true
    await tab.routeWebSocket(/ws$/, async (socket) => {
      if (first) await send(tab, 'too early').then(() => tab.keyboard.type('half a'))
      first = false
      socket.connectToServer()
    })
    await tab.goto(`${net.url}/#session=${id}`)
    await see(tab, 'Sign in to go on')
    await tab.keyboard.type(' sentence')
    await tab.keyboard.press('Enter')
    await tab.getByLabel('Token').fill(ann)
    await Promise.all([tab.waitForEvent('load'), tab.keyboard.press('Enter')])
    await live(tab)
    await holds('too early\n\nhalf a sentence', tab)
    await Promise.all([tab.waitForEvent('load'), tab.goto(`${net.url}/#session=${id}&token=${sign('bob')}`)])
    await live(tab)
    await holds('', tab)
    await tab.close()
  })

  test('comes back if the page is left while its files are on their way', async () => {
    await page.route(/\/files\//, () => {})
    await page
      .locator('#picker')
      .setInputFiles({ name: 'a.txt', mimeType: 'text/plain', buffer: Buffer.from('a') })
    await send(page, 'about this file')
    await page.getByRole('progressbar').waitFor()
    await page.reload()
    await page.unrouteAll()
    await holds('about this file')
  })

  test('does not become an edit when another tab begins one', async () => {
    await prompt('/stream 1 0')
    const tab = await visit(page.context(), `${net.url}/#session=${id}&token=${ann}`, problems)
    await click(tab, 'Edit')
    await holds('/stream 1 0', tab)
    await expect.poll(() => page.evaluate(() => Object.values(localStorage).join())).toContain('"edit"')
    await tab.close()
    await send(page, '/stream 2 0')
    await see(page, /1@\d+/)
    await prompts().toEqual(['/stream 1 0', '/stream 2 0'])
  })

  test('of an edit keeps its files and erases no later run, though it is sent before the session has loaded', async () => {
    const files = [{ url: 'https://example.com/a.png', mediaType: 'image/png', name: 'a.png' }]
    await server.call(`${id}/prompt`, { text: '/stream 1 0', files }, ann)
    await click(page, 'Edit')
    await open('elsewhere')
    await page.reload()
    await live()
    await prompt('/stream 2 0')
    await prompts().toHaveLength(2)
    net.setOffline(true)
    await page.locator('#connection[data-status=reconnecting]').waitFor()
    await open(id)
    await send(page, 'stale')
    await see(page, 'Sending')
    const shown = await page.locator('#waiting .bubble').textContent()
    net.setOffline(false)
    expect(shown).toBe('[a.png] stale')
    await holds('stale')
    await prompts().toEqual(['/stream 1 0', '/stream 2 0'])
  })

  test('comes back if the server refuses it after a reload', async () => {
    const long = 'x'.repeat(2000)
    net.setOffline(true)
    await page.locator('#connection[data-status=reconnecting]').waitFor()
    await send(page, long)
    await see(page, 'Sending')
    await page.goto('about:blank')
    net.setOffline(false)
    await page.goto(`${net.url}/#session=${id}`)
    await holds(long)
  })

  test('is not sent by the Enter that ends a composition in Safari', async () => {
    await box().fill('にほ')
    await box().dispatchEvent('keydown', { key: 'Enter', keyCode: 229 })
    await holds('にほ')
    await box().dispatchEvent('keydown', { key: 'Enter', keyCode: 13 })
    await holds('')
  })
})

describe('a button', () => {
  /** Clicks twice in one place, slowly enough for the page to change in between. */
  async function doubleClick(button, between) {
    await button.click()
    await between()
    await button.hover()
    await page.mouse.down({ clickCount: 2 })
    await page.mouse.up({ clickCount: 2 })
  }

  test('ends one prompt when it is clicked twice', async () => {
    for (const text of [endless, 'withdrawn', '/approve', '/stream 1 0']) await prompt(text)
    const withdraw = page.getByRole('button', { name: 'Withdraw' })
    await expect.poll(() => withdraw.count()).toBe(3)
    await doubleClick(withdraw.first(), () => expect.poll(() => withdraw.count()).toBe(2))
    await doubleClick(page.locator('#stop'), () => see(page, 'Waiting for approval'))
    await click(page, 'Approve')
    await see(page, 'I wrote the file.')
    await prompts().toEqual([endless, '/approve', '/stream 1 0'])
  })

  test('warns before Regenerate replaces later turns, and offers the way back', async () => {
    const texts = ['/stream 1 0', '/stream 2 0', '/stream 3 0']
    for (const text of texts) await prompt(text)
    await see(page, /2@\d+/)
    for (const [choice, left] of [
      ['Cancel', texts],
      ['Replace', texts.slice(0, 1)],
    ]) {
      await page.getByRole('button', { name: 'Regenerate' }).first().click()
      await page.getByRole('dialog').getByText('also replaces the 2 turns after it').waitFor()
      await click(page, choice)
      await prompts().toEqual(left)
    }
    await click(page, 'Open version 1')
    await expect.poll(() => page.locator('.bubble').allTextContents()).toEqual(texts)
  })

  test('copies a prompt and an answer', async () => {
    await prompt('What do the notes say?')
    await see(page, 'Completed')
    const answer = textsOf(fold(await server.log(id, ann)), 'message.assistant').at(-1)
    for (const [name, text] of Object.entries({
      'Copy prompt': 'What do the notes say?',
      'Copy answer': answer,
    })) {
      await click(page, name)
      await expect.poll(() => page.evaluate(() => navigator.clipboard.readText())).toBe(text)
    }
  })

  test('leaves the focus on an approval that it answered', async () => {
    await prompt('/approve')
    await page.getByRole('button', { name: 'Approve', exact: true }).press('Enter')
    await see(page, 'I wrote the file.')
    expect(await page.evaluate(() => document.activeElement.dataset.kind)).toBe('approval')
  })
})

test('a row of the sidebar keeps the focus and a click while the list changes', async () => {
  const sessions = createSessions({ url: server.url, token: ann })
  await sessions.create(id, { title: 'Mine' })
  await page.getByRole('link', { name: 'Mine' }).focus()
  await sessions.create(`${id}-newer`, { title: 'Newer' })
  const newer = page.getByRole('link', { name: 'Newer' })
  await newer.waitFor()
  expect(await page.evaluate(() => document.activeElement.textContent)).toMatch(/^Mine/)
  await newer.hover()
  await page.mouse.down()
  await sessions.rename(`${id}-newer`, 'Renamed')
  await page.getByRole('link', { name: 'Renamed' }).waitFor()
  await page.mouse.up()
  await page.getByRole('heading', { name: 'Renamed' }).waitFor()
})

test('an answer and a Stop that wait for the server say so', async () => {
  await prompt('/approve')
  await see(page, 'Waiting for approval')
  net.setOffline(true)
  await page.locator('#connection[data-status=reconnecting]').waitFor()
  await click(page, 'Deny')
  await see(page, 'Sending your denial…')
  expect(await page.getByRole('button', { name: 'Approve', exact: true }).isDisabled()).toBe(true)
  await click(page, 'Stop')
  await see(page, 'Stopping…')
  net.setOffline(false)
  await page.locator('.approval').getByText('denied').waitFor()
})

test('Interrupt is for one prompt, and a phone shows that a run is active', async () => {
  await prompt(endless)
  await page.locator('#if-busy').selectOption('interrupt')
  await send(page, endless)
  await see(page, 'Stopped.')
  await see(page, 'Running…')
  expect(await page.locator('#if-busy').inputValue()).toBe('queue')
  const size = page.viewportSize()
  await page.setViewportSize({ width: 360, height: 740 })
  expect((await page.locator('#run').boundingBox()).width).toBeGreaterThan(100)
  await page.setViewportSize(size)
  await click(page, 'Stop')
})

test('a blank title is refused, and an outage’s errors are plain and end with it', async () => {
  await prompt('/stream 1 0')
  await see(page, 'Completed')
  const row = page.getByRole('listitem').filter({ has: page.locator('[aria-current]') })
  await row.hover()
  await row.getByRole('button', { name: 'Rename' }).click()
  await page.getByLabel('Title').fill('  ')
  await page.keyboard.press('Enter')
  expect(await page.locator('dialog[open] input:invalid').count()).toBe(1)

  net.setOffline(true)
  await page.getByLabel('Title').fill('Offline')
  await Promise.all([
    page.waitForEvent('requestfailed', (it) => it.method() === 'PATCH'),
    page.keyboard.press('Enter'),
  ])
  await see(page, 'This page cannot reach the server. It keeps trying.')
  net.setOffline(false)
  await live()
  await page.locator('#problem').waitFor({ state: 'hidden' })
})

test('Back and a reload return to the reading place, also among older runs', async () => {
  for (const n of upTo(24)) await prompt(`/stream ${n + 1} 0`)
  await see(page, /23@\d+/)
  await see(page, 'Completed')
  const mark = page.getByText('/stream 2 0', { exact: true })
  await mark.evaluate((element) => element.scrollIntoView())
  await page.getByRole('button', { name: 'Latest' }).waitFor()
  const { y } = await mark.boundingBox()
  await open('elsewhere')
  for (const act of [() => page.goBack(), () => page.reload()]) {
    await act()
    await expect.poll(async () => Math.abs((await mark.boundingBox()).y - y)).toBeLessThan(2)
  }
})

test('a share link opens its session, with no control that writes', async () => {
  for (const text of ['/approve', 'queued']) await prompt(text)
  const holdfast = { space: 'user:ann', sessions: [id], access: 'read' }
  const tab = await visit(page.context(), `${net.url}/#token=${sign('guest', { holdfast })}`, problems)
  for (const text of ['Read-only', 'Waiting for approval', 'Queued']) await see(tab, text)
  await tab.locator('#sessions li').hover()
  const controls = await tab
    .locator(':is(main, #sidebar) :is(button, input, select, textarea):visible')
    .evaluateAll((all) => all.map((it) => it.ariaLabel ?? it.textContent))
  const reading = /^(Copy|Sessions$|Events$|Drop connection$|Sign out$)/
  expect(controls.filter((name) => !reading.test(name))).toEqual([])
  expect(await tab.locator('#problem').isVisible()).toBe(false)
  await tab.close()
})
