import { fileURLToPath } from 'node:url'
import { build } from 'esbuild'
import { afterAll, beforeAll, test } from 'vitest'
import { startExample } from '../../examples/run.js'
import { click, launch, see, send, visit } from '../support/browser.js'
import { startServer } from '../support/server.js'
import { fold, textsOf, tokensOf, upTo } from '../support/views.js'

let browser
beforeAll(async () => {
  browser = await launch()
})
afterAll(() => browser?.close())

async function open(name, { onTestFinished }) {
  const example = await startExample(name)
  const context = await browser.newContext()
  onTestFinished(() => context.close().then(example.stop))
  const problems = []
  const page = await visit(context, example.url, problems)
  return { page, problems, server: example.server, view: async () => fold(await example.server.log(name)) }
}

test.concurrent('useChat streams, resumes after a reload, regenerates, approves and stops', async (t) => {
  const { expect } = t
  const { page, problems, view } = await open('use-chat', t)
  const replies = () => page.locator('.assistant').allTextContents()
  const status = (text) => page.getByRole('status').getByText(text).waitFor()

  await send(page, '/stream 40 10')
  await see(page, /1@/)
  await page.reload()
  await see(page, /39@/)
  await status('ready')
  const [first, ...others] = await replies()
  expect([tokensOf(first), others]).toEqual([upTo(40), []])

  await send(page, '/approve')
  await see(page, 'approval-requested')
  await page.reload()
  await click(page, 'Approve')
  await see(page, 'I wrote the file.')
  await click(page, 'Regenerate')
  await click(page, 'Deny')
  await see(page, 'output-denied')
  await see(page, 'I will leave it there')
  await status('ready')
  expect([(await replies()).length, textsOf(await view())]).toEqual([2, ['/stream 40 10', '/approve']])

  await send(page, '/stream 100000 5')
  await expect.poll(async () => (await replies())[2]).toMatch(/1@/)
  await click(page, 'Stop')
  await status('ready')
  const stopped = await view()
  expect(stopped.run.status).toBe('cancelled')
  expect((await replies())[2]).toBe(`${textsOf(stopped, 'message.assistant').at(-1)}Stopped.`)
  expect(problems).toEqual([])
})

test.concurrent('the React chat draws its own tool card, and an approval', async (t) => {
  const { page, problems } = await open('react-chat', t)
  await send(page, '<b>hello</b>')
  await see(page, '📄 notes.md')
  await send(page, '/approve')
  await page.reload()
  await click(page, 'Approve')
  await see(page, 'I wrote the file.')
  t.expect(await page.locator('.user').allTextContents()).toEqual(['<b>hello</b>', '/approve'])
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
