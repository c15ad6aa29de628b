import { afterAll, beforeAll, describe, test } from 'vitest'
import { click, launch, see, send, visit } from '../support/browser.js'
import { startProxy } from '../support/proxy.js'
import { sign, startServer, withLogin } from '../support/server.js'
import { fold, textsOf, tokensOf, upTo } from '../support/views.js'

let browser
let shared
let sessions = 0

beforeAll(async () => {
  ;[browser, shared] = await Promise.all([launch(), startServer()])
})
afterAll(() => Promise.all([browser?.close(), shared?.stop()]))

const replies = (page) => page.locator('.reply .text').allTextContents()
const lastTokens = async (page) => tokensOf((await replies(page)).at(-1) ?? '')
const connection = (page, state) => page.locator(`#connection[data-status=${state}]`).waitFor()
const scrollTop = (page) => page.locator('#scroller').evaluate((element) => element.scrollTop)

/** Gives a test its own browser profile, network and session. No page may log an error. */
function it(title, body, serverOptions) {
  test(title, async ({ expect, onTestFinished }) => {
    const server = serverOptions ? await startServer(serverOptions) : shared
    const [context, net] = await Promise.all([browser.newContext(), startProxy(server)])
    onTestFinished(async () => {
      await context.close()
      net.close()
      if (serverOptions) await server.stop()
    })
    const id = `s${sessions++}`
    const problems = []
    const open = (query = '', fragment = '') =>
      visit(context, `${net.url}/${query}#session=${id}${fragment}`, problems)
    const streams = async (page) => {
      const before = (await lastTokens(page)).length
      await expect.poll(async () => (await lastTokens(page)).length).toBeGreaterThan(before)
    }
    /** Stops an endless stream, and checks that each page shows all of it, once. */
    const finish = async (...pages) => {
      await click(pages[0], 'Stop')
      for (const page of pages) {
        await see(page, 'Stopped.')
        const tokens = await lastTokens(page)
        expect(tokens).toEqual(upTo(tokens.length))
        expect(await replies(page)).toEqual(
          textsOf(fold(await server.log(id)), 'message.assistant').map((text) => text.trim()),
        )
      }
    }
    await body({ expect, server, context, net, id, open, streams, finish })
    expect(problems).toEqual([])
  })
}

const endless = '/stream 100000 5'

describe.concurrent('the console', () => {
  it('shows the whole answer once after a reload, and markup stays text', async ({ expect, open }) => {
    const page = await open()
    const markup = '<script>alert(1)</script><img src=x onerror=alert(2)>'
    await send(page, markup)
    await see(page, 'notes.md')
    await send(page, '/stream 40 10')
    await see(page, /^0@/)
    await page.reload()
    await expect.poll(() => lastTokens(page)).toEqual(upTo(40))
    expect(await page.locator('.bubble').allTextContents()).toEqual([markup, '/stream 40 10'])
    expect(await replies(page)).toHaveLength(2)
    await expect.poll(() => page.locator('#title').textContent()).toBe(markup)
    expect(await page.locator('body script, img[src=x]').count()).toBe(0)
  })

  it('resumes after the drop button, and after going offline', async ({
    open,
    context,
    net,
    streams,
    finish,
  }) => {
    const page = await open()
    await send(page, endless)
    await streams(page)
    await click(page, 'Drop connection')
    await page.getByText(/connection lost after seq \d+/).waitFor()
    await streams(page)
    await context.setOffline(true)
    net.setOffline(true)
    await see(page, 'cannot reach')
    net.setOffline(false)
    await context.setOffline(false)
    await connection(page, 'open')
    await streams(page)
    await finish(page)
  })

  it('runs a prompt once that was sent offline before a reload', async ({
    expect,
    open,
    net,
    server,
    id,
  }) => {
    const page = await open()
    await connection(page, 'open')
    net.setOffline(true)
    await connection(page, 'reconnecting')
    await send(page, '/stream 3 0')
    await see(page, 'Sending')
    await page.goto('about:blank')
    net.setOffline(false)
    expect(await server.log(id)).toEqual([])
    for (const tab of await Promise.all([open(), open()])) await see(tab, 'Completed')
    expect(textsOf(fold(await server.log(id)))).toEqual(['/stream 3 0'])
  })

  it(
    'goes on after the server is killed',
    async ({ open, server, streams, finish }) => {
      const page = await open()
      await send(page, endless)
      await streams(page)
      await server.kill()
      await server.start()
      await see(page, 'Superseded')
      await streams(page)
      await finish(page)
    },
    {},
  )

  it('shares one socket among three tabs, while leaders freeze and close', async (t) => {
    const leaders = []
    t.context.on('page', (page) => page.on('websocket', () => leaders.push(page)))
    const tabs = [await t.open('?link=tabs')]
    const allStream = (pages) => Promise.all(pages.map(t.streams))
    const sockets = (count) => t.expect.poll(t.net.sockets).toBe(count)
    await send(tabs[0], endless)
    tabs.push(await t.open('?link=tabs'), await t.open('?link=tabs'))
    await allStream(tabs)
    await sockets(1)

    await leaders.at(-1).close()
    const rest = tabs.filter((page) => !page.isClosed())
    await t.expect.poll(() => leaders.at(-1).isClosed()).toBe(false)
    await allStream(rest)
    await sockets(1)

    const frozen = leaders.at(-1)
    const debug = await t.context.newCDPSession(frozen)
    await debug.send('Debugger.enable')
    await Promise.all([
      new Promise((paused) => debug.once('Debugger.paused', paused)),
      debug.send('Debugger.pause'),
    ])
    await sockets(2)
    await allStream(rest.filter((page) => page !== frozen))
    await debug.detach()
    await sockets(1)
    await t.finish(...rest)
  })

  it('keeps an edit that was sent offline during a run', async ({ open, net }) => {
    const page = await open()
    await send(page, '/approve')
    await see(page, 'Waiting for approval')
    net.setOffline(true)
    await connection(page, 'reconnecting')
    await click(page, 'Edit')
    await send(page, '/stream 2 0')
    await see(page, 'Sending')
    await page.goto('about:blank')
    net.setOffline(false)
    await see(await open(), /^0@/)
  })

  it('edits beside a queued prompt, and never over runs that it has not seen', async (t) => {
    const page = await t.open()
    const prompts = () => t.expect.poll(() => page.locator('#nodes .bubble').allTextContents())
    await send(page, endless)
    await send(page, '/stream 1 0')
    await see(page, 'Queued')
    await click(page, 'Edit')
    await send(page, '/stream 2 0')
    await prompts().toEqual(['/stream 2 0', '/stream 1 0'])

    t.net.setOffline(true)
    await connection(page, 'reconnecting')
    await t.server.call(`${t.id}/prompt`, { text: '/approve' })
    await click(page, 'Edit')
    await send(page, 'stale')
    t.net.setOffline(false)
    await see(page, 'the conversation has changed')
    await see(page, 'Waiting for approval')
    await prompts().toEqual(['/stream 2 0', '/stream 1 0', '/approve'])
    t.expect(await page.getByRole('textbox', { name: 'Prompt' }).inputValue()).toBe('stale')
  })

  it(
    'gives a refused prompt back, to its own session, beside a draft',
    async ({ expect, open, net }) => {
      const page = await open()
      const [box, long] = [page.getByRole('textbox', { name: 'Prompt' }), 'x'.repeat(2000)]
      net.setOffline(true)
      await connection(page, 'reconnecting')
      await send(page, long)
      await box.fill('a draft')
      await click(page, 'New session')
      await expect.poll(() => box.inputValue()).toBe('')
      net.setOffline(false)
      await page
        .locator('#problem')
        .getByText(/1,?000/)
        .waitFor()
      await page.goBack()
      await expect.poll(() => box.inputValue()).toBe(`${long}\n\na draft`)
    },
    { args: ['--max-prompt-bytes', '1000'] },
  )

  it('takes an approval from a second tab, by keyboard', async ({ expect, open }) => {
    const first = await open()
    await send(first, '/approve')
    const second = await open()
    await second.getByLabel('Reason').fill('fine by me')
    for (const key of ['Tab', 'Tab', 'Enter']) await second.keyboard.press(key)
    await see(first, 'I wrote the file.')
    await see(first, 'Answered by local: fine by me')
    expect(await first.getByRole('button', { name: 'Approve', exact: true }).count()).toBe(0)
  })

  it('keeps the selection and the scroll position while text streams', async ({
    expect,
    open,
    streams,
    finish,
  }) => {
    const page = await open()
    await send(page, '/stream 300 0')
    await send(page, endless)
    await see(page, 'Running')
    await expect.poll(() => replies(page)).toEqual([expect.any(String), expect.stringMatching(/^0@/)])
    await expect.poll(() => scrollTop(page)).toBeGreaterThan(100)
    const selected = await page.evaluate(() => {
      const text = document.querySelector('[data-status=streaming] .line').firstChild
      getSelection().setBaseAndExtent(text, 0, text, 12)
      document.getElementById('scroller').scrollTop = 50
      return getSelection().toString()
    })
    await page.getByRole('button', { name: 'Latest' }).waitFor()
    await streams(page)
    expect(selected).toHaveLength(12)
    expect([await page.evaluate(() => getSelection().toString()), await scrollTop(page)]).toEqual([
      selected,
      50,
    ])
    await click(page, 'Latest')
    await expect.poll(() => scrollTop(page)).toBeGreaterThan(100)
    await finish(page)
  })

  it('loads older runs on scroll, and keeps the reader’s place', async ({ expect, open, server, id }) => {
    for (const n of upTo(24)) await server.call(`${id}/prompt`, { text: `/stream ${n + 1} 0` })
    await expect.poll(async () => textsOf(fold(await server.log(id))).length).toBe(24)
    const page = await open('?window=12')
    await expect.poll(() => lastTokens(page)).toHaveLength(24)
    expect(await replies(page)).toHaveLength(12)
    const top = await page.evaluate(() => {
      document.getElementById('scroller').scrollTop = 0
      return document.querySelector('.bubble').getBoundingClientRect().top
    })
    await expect.poll(() => replies(page)).toHaveLength(24)
    const { y } = await page.locator('.bubble', { hasText: '/stream 13 0' }).boundingBox()
    expect(Math.abs(y - top)).toBeLessThan(2)
  })

  it(
    'edits, regenerates, withdraws, renames and deletes',
    async ({ expect, open, server, id }) => {
      const page = await open()
      const prompts = () => expect.poll(() => page.locator('.bubble').allTextContents())
      for (const text of ['/stream 1 0', '/approve', 'never mind']) await send(page, text)
      await see(page, 'Waiting for approval')
      await see(page, 'Queued')
      await click(page, 'Withdraw')
      await prompts().toEqual(['/stream 1 0', '/approve'])
      await click(page, 'Edit')
      await send(page, '/stream 2 0')
      await expect.poll(() => lastTokens(page)).toEqual([0, 1])
      await prompts().toEqual(['/stream 1 0', '/stream 2 0'])
      const before = (await replies(page))[1]
      await click(page, 'Regenerate')
      await expect.poll(async () => (await replies(page))[1] || before).not.toBe(before)
      await prompts().toEqual(['/stream 1 0', '/stream 2 0'])

      const row = page.getByRole('listitem').filter({ has: page.locator('[aria-current]') })
      for (const [action, typed] of [['Rename', 'A better name'], ['Delete']]) {
        await row.hover()
        await row.getByRole('button', { name: action }).click()
        if (typed) await page.keyboard.type(typed)
        await page.getByRole('dialog').getByRole('button', { name: action }).click()
        await page.getByRole('heading', { name: typed ?? 'New session' }).waitFor()
      }
      await expect(server.call(id)).rejects.toThrow('not_found')
    },
    {},
  )

  it(
    'takes a token from the fragment or a dialog, and puts it in no URL or log',
    async ({ expect, open, context, server }) => {
      const urls = []
      context.on('request', (request) => urls.push(request.url()))
      const token = sign('ann')
      const page = await open('', `&token=${token}`)
      await send(page, '/stream 1 0')
      await see(page, 'Completed')
      await page.reload()
      await see(page, 'Completed')
      expect(`${page.url()} ${urls} ${server.output}`).not.toContain(token)

      await click(page, 'Sign out')
      await click(page, 'Cancel')
      await click(page, 'Sign in')
      for (const [asks, typed] of [
        ['needs a token', 'wrong'],
        ['was refused', `Bearer ${sign('bob')} `],
      ]) {
        await page.getByRole('dialog').getByText(asks).waitFor()
        await page.getByLabel('Token').fill(typed)
        await page.keyboard.press('Enter')
      }
      await see(page, 'The answer goes on')
      expect(await page.getByText('/stream 1 0').count()).toBe(0)
    },
    { env: withLogin },
  )
})
