import { once } from 'node:events'
import { createServer, request } from 'node:http'
import { connect } from 'node:net'
import { LLMock } from '@copilotkit/aimock'
import axe from 'axe-core'
import { afterAll, beforeAll, test } from 'vitest'
import { click, launch, see, send, visit } from '../support/browser.js'
import { startServer } from '../support/server.js'
import { inEachLook, walkStates } from '../support/states.js'

let browser
beforeAll(async () => {
  browser = await launch()
})
afterAll(() => browser?.close())

test.concurrent('each state passes axe and fits the screen, in light, in dark and at phone width', async ({
  expect,
}) => {
  const problems = []
  const check = (page, state, only) =>
    inEachLook(page, only, async (look) => {
      if (!(await page.evaluate('"axe" in window'))) await page.evaluate(axe.source)
      const { violations, passes } = await page.evaluate('axe.run({ preload: false })')
      expect(passes.map((rule) => rule.id)).toContain('button-name')
      for (const { id, nodes } of violations) problems.push(`${state}, ${look}: ${id} at ${nodes[0].html}`)
      const overflows = (parts) => parts.some((part) => part.scrollWidth > part.clientWidth)
      if (await page.locator('main, #scroller').evaluateAll(overflows))
        problems.push(`${state}, ${look}: too wide`)
    })
  await walkStates(browser, check, problems)
  expect(problems).toEqual([])
})

test.concurrent('a model’s Markdown is styled, its HTML stays text, and a path prefix works', async (t) => {
  const reply =
    '# Title\n- a **bold** `item`\n```html\n<script>alert(1)</script>\n```\n![x](/leak) <img src=x>'
  const model = new LLMock({ port: 0, host: '127.0.0.1', chunkSize: 3, latency: 10 })
  model.onMessage('hi', { content: reply })
  await model.start()
  t.onTestFinished(() => model.stop())
  const server = await startServer({
    args: ['--agent', 'openai', '--agent-url', `${model.url}/v1`, '--model', 'm'],
  })
  t.onTestFinished(server.stop)

  // It mounts the server under /agent, and serves nothing else.
  const strip = (url) => (url.startsWith('/agent/') ? url.slice('/agent'.length) : '/outside-the-prefix')
  const mount = createServer((near, answer) => {
    const { method, headers } = near
    const far = request(server.url + strip(near.url), { method, headers }, (got) =>
      got.pipe(answer.writeHead(got.statusCode, got.headers)),
    )
    near.pipe(far.on('error', () => answer.destroy()))
  })
  mount.on('upgrade', ({ url, headers }, near) => {
    const far = connect(server.port, '127.0.0.1')
    const lines = Object.entries(headers).map(([name, value]) => `${name}: ${value}\r\n`)
    far.write(`GET ${strip(url)} HTTP/1.1\r\n${lines.join('')}\r\n`)
    for (const side of [near, far]) side.on('error', () => {})
    near.pipe(far).pipe(near)
  })
  await once(mount.listen(0, '127.0.0.1'), 'listening')
  t.onTestFinished(() => mount.close())

  const problems = []
  const page = await visit(
    await browser.newContext({ permissions: ['clipboard-read', 'clipboard-write'] }),
    `http://127.0.0.1:${mount.address().port}/agent/`,
    problems,
  )
  await send(page, 'hi')
  await see(page, 'Completed')
  await page.getByRole('heading', { name: 'hi', exact: true }).waitFor()
  t.expect(await page.locator('.text :is(h2, strong, code, pre, p)').allTextContents()).toEqual([
    'Title',
    'bold',
    'item',
    '<script>alert(1)</script>',
    '![x](/leak) <img src=x>',
  ])
  await click(page, 'Copy code')
  await t.expect
    .poll(() => page.evaluate(() => navigator.clipboard.readText()))
    .toBe('<script>alert(1)</script>')
  await page.close()
  t.expect(problems).toEqual([])
})
