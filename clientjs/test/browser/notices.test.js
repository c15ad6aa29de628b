import { once } from 'node:events'
import { createServer } from 'node:http'
import { afterAll, beforeAll, test } from 'vitest'
import { startExample } from '../../examples/run.js'
import { launch, see, send, visit } from '../support/browser.js'

let browser
beforeAll(async () => {
  browser = await launch()
})
afterAll(() => browser?.close())

/** A model that is rate limited at first. Once it is released, its filter stops the reply before any text. */
async function startModel() {
  let release
  const released = new Promise((resolve) => {
    release = resolve
  })
  let requests = 0
  const server = createServer(async (request, response) => {
    request.resume()
    if (!requests++)
      return response.writeHead(429, { 'retry-after': '2' }).end('{"error":{"message":"Slow down"}}')
    await released
    const chunk = { choices: [{ index: 0, delta: {}, finish_reason: 'content_filter' }] }
    response.writeHead(200, { 'content-type': 'text/event-stream' })
    response.end(`data: ${JSON.stringify(chunk)}\n\ndata: [DONE]\n\n`)
  })
  await once(server.listen(0, '127.0.0.1'), 'listening')
  return { url: `http://127.0.0.1:${server.address().port}/v1`, release, stop: () => server.close() }
}

test.concurrent.for(['react-chat', 'use-chat'])(
  '%s and the console show a wait while it lasts and then a refusal, live and after a reload',
  async (name, { expect, onTestFinished }) => {
    const model = await startModel()
    const example = await startExample(name, ['--agent', 'openai', '--agent-url', model.url, '--model', 'm'])
    const context = await browser.newContext()
    onTestFinished(() => context.close().then(example.stop).then(model.stop))
    const problems = []
    const urls = [example.url, `${example.server.url}/#session=${name}`]
    const pages = await Promise.all(urls.map((url) => visit(context, url, problems)))
    async function showOnly(text, gone) {
      for (const page of pages) {
        for (const act of [() => {}, () => page.reload()]) {
          await act()
          await see(page, text)
          await expect.poll(() => page.locator('main').getByText(gone).count()).toBe(0)
        }
      }
    }
    const wait = 'The model is getting too many requests. Trying again (attempt 2)…'
    const refusal = 'The model declined to answer'

    await send(pages[0], 'hello')
    await showOnly(wait, refusal)
    model.release()
    await showOnly(refusal, wait)
    expect(problems).toEqual([])
  },
)
