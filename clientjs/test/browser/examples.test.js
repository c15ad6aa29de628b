import { once } from 'node:events'
import { createServer } from 'node:http'
import { json } from 'node:stream/consumers'
import { fileURLToPath } from 'node:url'
import { build } from 'esbuild'
import { afterAll, beforeAll, describe, test } from 'vitest'
import { startExample } from '../../examples/run.js'
import { click, launch, see, send, visit } from '../support/browser.js'
import { inspect, pixel } from '../support/inspect.js'
import { startServer } from '../support/server.js'
import { fold, textsOf, tokensOf, upTo } from '../support/views.js'

let browser
beforeAll(async () => {
  browser = await launch()
})
afterAll(() => browser?.close())

async function open(name, { onTestFinished }, args = []) {
  const example = await startExample(name, ['--max-prompt-bytes', '1000', ...args])
  const context = await browser.newContext()
  onTestFinished(() => context.close().then(example.stop))
  const problems = []
  const page = await visit(context, example.url, problems)
  return {
    page,
    problems,
    context,
    server: example.server,
    view: async () => fold(await example.server.log(name)),
  }
}

const prompts = (page) => page.locator('.user').allTextContents()
const topOf = async (page, text) => (await page.getByText(text).last().boundingBox()).y

/** An AI SDK route that answers with a picture and two sources. */
async function startRoute({ onTestFinished }) {
  const route = createServer(async (request, response) => {
    await json(request)
    response.setHeader('content-type', 'text/event-stream')
    for (const chunk of [
      { type: 'file', mediaType: 'image/png', url: `data:image/png;base64,${pixel}` },
      { type: 'source-url', sourceId: 'a', url: 'https://example.com/a', title: 'A page' },
      { type: 'source-document', sourceId: 'b', mediaType: 'text/plain', title: 'A document' },
      { type: 'finish' },
    ]) {
      response.write(`data: ${JSON.stringify(chunk)}\n\n`)
    }
    response.end()
  })
  await once(route.listen(0, '127.0.0.1'), 'listening')
  onTestFinished(() => route.close())
  return ['--agent', 'ai-sdk', '--agent-url', `http://127.0.0.1:${route.address().port}/`]
}

describe.concurrent.for(['react-chat', 'use-chat'])('%s', (name) => {
  test('draws plans, tools, approvals and endings, and two tabs stay equal through an outage', async (t) => {
    const { expect } = t
    const { page, context, problems, server, view } = await open(name, t)
    const other = await visit(context, page.url(), problems)
    const texts = ['/plan', '/fail', '/approve', '<b>hello</b>']
    for (const text of texts) await server.call(`${name}/prompt`, { text })
    await see(page, 'Allow this?')
    await page.reload()
    for (const text of ['Sum them up', 'researcher', 'progress', 'The run failed', 'todo.md', 'Queued']) {
      await see(page, text)
    }
    await inspect(page, `${name}-approval`, problems)

    await server.kill()
    await click(other, 'Approve')
    await see(page, 'sending your yes')
    expect(await page.getByRole('button', { name: 'Deny' }).count()).toBe(0)
    await send(other, '/stream 2 0')
    await other.reload()
    await see(other, 'Offline')
    expect(await prompts(other)).toEqual(['/stream 2 0'])
    await other.close()
    await see(page, 'Sending…')
    await inspect(page, `${name}-offline`, problems)
    expect(await page.getByRole('button', { name: 'Stop' }).count()).toBe(1)

    await server.start()
    await page.evaluate('dispatchEvent(new Event("online"))')
    for (const text of ['I wrote the file.', 'notes.md', /1@/]) await see(page, text)
    texts.push('/stream 2 0')
    expect([await prompts(page), textsOf(await view()), problems]).toEqual([texts, texts, []])
  })

  test('draws files and sources, and hands back a prompt that is refused after a reload', async (t) => {
    const { expect } = t
    const { page, problems, server } = await open(name, t, await startRoute(t))
    await fetch(`${server.url}/api/sessions/${name}/files/f?name=notes.txt`, { method: 'PUT', body: 'hi' })
    await server.call(`${name}/prompt`, { text: 'draw', files: [{ fileId: 'f' }] })
    for (const link of ['notes.txt', 'A page']) await page.getByRole('link', { name: link }).waitFor()
    await see(page, 'A document')
    await expect.poll(() => page.locator('img').evaluate((image) => image.naturalWidth)).toBe(1)
    await inspect(page, `${name}-files`, problems, ['phone'])

    await server.kill()
    const long = 'x'.repeat(1001)
    await send(page, long)
    await page.reload()
    await see(page, 'Sending…')
    await server.start()
    await page.evaluate('dispatchEvent(new Event("online"))')
    await expect.poll(() => page.getByRole('textbox').inputValue()).toBe(long)
    expect(problems).toEqual([])
  })

  test('pages back, follows new text, keeps a refused prompt, and follows #id', async (t) => {
    const { expect } = t
    const { page, problems, server, view } = await open(name, t)
    for (const n of upTo(21)) await server.call(`${name}/prompt`, { text: `/stream 1 ${1000 + n}` })
    await expect.poll(async () => textsOf(await view())).toHaveLength(21)
    await page.reload()
    await see(page, '/stream 1 1020')
    expect(await prompts(page)).toHaveLength(20)
    await click(page, 'Show older')
    await see(page, '/stream 1 1000')

    await send(page, '/stream 100000 100')
    const grows = async () => {
      const tokens = async () => tokensOf(await page.locator('.assistant').last().textContent()).length
      await expect.poll(tokens).toBeGreaterThan((await tokens()) + 30)
    }
    await grows()
    const overhang = (scroller) =>
      scroller.firstChild.getBoundingClientRect().bottom - scroller.getBoundingClientRect().bottom
    expect(await page.locator('.scroller').evaluate(overhang)).toBeLessThan(2)
    await page.getByText('/stream 1 1010').scrollIntoViewIfNeeded()
    const place = await topOf(page, '/stream 1 1010')
    await grows()
    expect(await topOf(page, '/stream 1 1010')).toBeCloseTo(place, -1)
    await page.getByRole('button', { name: 'Stop' }).dblclick()
    await see(page, 'Stopped.')

    const long = 'x'.repeat(1001)
    await send(page, long)
    await expect.poll(() => page.getByRole('alert').last().textContent()).not.toBe('')
    expect(await page.getByRole('textbox').inputValue()).toBe(long)
    await inspect(page, `${name}-refused`, problems, ['phone', 'light'])

    await page.evaluate('location.hash = "another"')
    await expect.poll(() => prompts(page)).toEqual([])
    await send(page, '/stream 1 0')
    await see(page, /0@/)
    expect([textsOf(fold(await server.log('another'))), problems]).toEqual([['/stream 1 0'], []])
  })
})

test.concurrent('useChat resumes after a reload, regenerates and denies', async (t) => {
  const { page, problems, view } = await open('use-chat', t)
  const replies = () => page.locator('.assistant').allTextContents()
  await send(page, '/stream 40 10')
  await see(page, /1@/)
  await page.reload()
  await see(page, /39@/)
  t.expect((await replies()).map(tokensOf)).toEqual([upTo(40)])

  await send(page, '/approve')
  await click(page, 'Approve')
  await see(page, 'I wrote the file.')
  await click(page, 'Regenerate')
  await click(page, 'Deny')
  await see(page, 'I will leave it there')
  t.expect([(await replies()).length, textsOf(await view())]).toEqual([2, ['/stream 40 10', '/approve']])
  t.expect(problems).toEqual([])
})

test.concurrent('each link works from an allowed origin, and says so when its origin is refused', async (t) => {
  const { page, server } = await open('react-chat', t)
  const stranger = await startServer()
  t.onTestFinished(stranger.stop)
  const contents = `import { createClient, socketLink } from '@holdfast/client'
    import { sseLink } from '@holdfast/client/sse'
    import { tabsLink } from '@holdfast/client/tabs'
    window.tryLinks = (url) => Promise.all([socketLink, sseLink, tabsLink()].map((link, at) => new Promise((done) => {
      const session = createClient({ url, link }).session('link' + at)
      session.prompt('/stream 1 0')
      session.subscribe(({ run, error }) => (error || run?.status === 'completed') && done(error?.message ?? run.status))
    })))`
  const resolveDir = fileURLToPath(new URL('../..', import.meta.url))
  const { outputFiles } = await build({ stdin: { contents, resolveDir }, bundle: true, write: false })
  await page.evaluate(outputFiles[0].text)
  const tryLinks = (url) => page.evaluate((url) => window.tryLinks(url), url)
  t.expect(await tryLinks(server.url)).toEqual(['completed', 'completed', 'completed'])
  for (const message of await tryLinks(stranger.url)) t.expect(message).toContain('--allow-origin')
})
