// Measures the console's frame rate in Chromium: while a message streams below many nodes, and at the end of
// a 100 kB answer of each shape.
// Usage: node bench/console.js [nodes]
import { once } from 'node:events'
import { createServer } from 'node:http'
import { json } from 'node:stream/consumers'
import { launch, see, send, visit } from '../test/support/browser.js'
import { answer } from '../test/support/markdown.js'
import { startServer } from '../test/support/server.js'
import { seed } from './seed.js'

const seconds = 5
const sizes = [2, Number(process.argv[2] ?? 5000)]
/** How each long answer starts, and what it then repeats. */
const shapes = {
  'mixed Markdown': ['', answer],
  'one paragraph': ['', 'Some words with **a mark** among them, and then a few more. '],
  'one list': ['', '- An item with **a mark** in it, and then a few more words\n'],
  'one listing': ['```js\n', 'const total = items.reduce((sum, item) => sum + item.price, 0)\n'],
  'one table': [
    '| Step | Runs on | Seconds |\n| - | - | - |\n',
    '| Install the packages | every push to main | 212 |\n',
  ],
}

/** A model whose prompt names a shape. It gives 100 kB at once, and goes on at 120 deltas a second. */
const model = createServer(async (request, response) => {
  const { messages } = await json(request)
  const [start, unit] = shapes[messages.at(-1).content]
  const text = start + unit.repeat(200_000 / unit.length)
  let sent = 0
  function write(length) {
    const choices = [{ index: 0, delta: { content: text.slice(sent, sent + length) } }]
    sent += length
    response.write(`data: ${JSON.stringify({ choices })}\n\n`)
  }
  response.writeHead(200, { 'content-type': 'text/event-stream' })
  write(100_000)
  const timer = setInterval(write, 1000 / 120, 4)
  response.on('close', () => clearInterval(timer))
})
await once(model.listen(0, '127.0.0.1'), 'listening')
const args = ['--agent', 'openai', '--agent-url', `http://127.0.0.1:${model.address().port}`, '--model', 'm']
const [browser, demo, writer] = await Promise.all([launch(), startServer(), startServer({ args })])

/** Runs in the page: counts its frames, and those in which the text had changed. */
function countFrames(seconds) {
  const gaps = []
  let [grew, last] = [0, performance.now()]
  const end = last + seconds * 1000
  const changes = { subtree: true, childList: true, characterData: true }
  new MutationObserver(() => grew++).observe(document.querySelector('[data-status=streaming] .text'), changes)
  return new Promise((resolve) => {
    requestAnimationFrame(function frame() {
      const now = performance.now()
      gaps.push(now - last)
      last = now
      if (now < end) requestAnimationFrame(frame)
      else resolve({ gaps: gaps.sort((a, b) => a - b), grew })
    })
  })
}

async function measure(name, server, sessionId, prompt) {
  const context = await browser.newContext({ viewport: { width: 1360, height: 860 } })
  const page = await visit(context, `${server.url}/?window=Infinity#session=${sessionId}`)
  await see(page, server === demo ? 'Completed' : 'The answer goes on')
  await send(page, prompt)
  await page.locator('[data-status=streaming] .line').first().waitFor()
  const devtools = await context.newCDPSession(page)
  await devtools.send('Performance.enable', { timeDomain: 'threadTicks' })
  const busy = async () =>
    (await devtools.send('Performance.getMetrics')).metrics.find(({ name }) => name === 'TaskDuration').value
  const before = await busy()
  const { gaps, grew } = await page.evaluate(countFrames, seconds)
  const cpu = (((await busy()) - before) * 1000) / gaps.length
  console.log(
    `${name}: ${(gaps.length / seconds).toFixed(1)} frames/s, ` +
      `${(grew / seconds).toFixed(1)} with new text, p99 gap ${gaps[Math.floor(gaps.length * 0.99)].toFixed(1)} ms, ` +
      `${cpu.toFixed(1)} ms of main-thread CPU a frame`,
  )
  await server.call(`${sessionId}/cancel`, {})
  await context.close()
}

try {
  await seed(
    demo,
    sizes.map((nodes) => ({ sessionId: `n${nodes}`, runs: nodes / 2, deltas: 30 })),
  )
  for (const nodes of sizes) await measure(`${nodes + 2} nodes`, demo, `n${nodes}`, '/stream 100000 120')
  for (const [at, shape] of Object.keys(shapes).entries())
    await measure(`100 kB, ${shape}`, writer, `s${at}`, shape)
} finally {
  await Promise.all([browser.close(), demo.stop(), writer.stop(), model.close()])
}
