import { once } from 'node:events'
import { createServer } from 'node:http'
import { expect, onTestFinished, test } from 'vitest'
import { launch, see, send, visit } from '../support/browser.js'
import { startServer } from '../support/server.js'

const chunks = [
  { type: 'data-status', id: '1', data: 'working' },
  { type: 'text-delta', id: 't', delta: 'A draft' },
  { type: 'source-url', sourceId: '0', url: 'https://example.com/draft' },
  { type: 'reset-step' },
  { type: 'source-url', sourceId: '1', url: 'https://example.com/', title: '<b>A page</b>' },
  { type: 'source-url', sourceId: '2', url: 'javascript:void 0', title: 'No page' },
  { type: 'data-status', id: '1', data: 'idle' },
  { type: 'text-delta', id: 't', delta: 'The answer' },
  { type: 'finish' },
]

test('the console links to the web pages that an answer cites, and updates a node in place', async () => {
  const route = createServer((_, response) =>
    response.end(chunks.map((chunk) => `data: ${JSON.stringify(chunk)}\n\n`).join('')),
  )
  await once(route.listen(0, '127.0.0.1'), 'listening')
  const args = ['--agent', 'ai-sdk', '--agent-url', `http://127.0.0.1:${route.address().port}/`]
  const [browser, server] = await Promise.all([launch(), startServer({ args })])
  onTestFinished(() => Promise.all([browser.close(), server.stop(), route.close()]))
  const page = await visit(browser, server.url)
  await send(page, 'hello')
  await see(page, 'Completed')
  const texts = (selector) => page.locator(selector).allTextContents()
  expect(await texts('[data-kind="source"]')).toEqual(['Source<b>A page</b>', 'SourceNo page'])
  expect(await texts('[data-kind="source"] a[href="https://example.com/"]')).toHaveLength(1)
  expect(await texts('[data-kind="source"] a')).toHaveLength(1)
  expect(await texts('[data-kind="custom"]')).toEqual(['statusidle'])
})
