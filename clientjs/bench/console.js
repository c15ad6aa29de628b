// Measures the console's frame rate in Chromium while a message streams below many nodes.
// Usage: node bench/console.js [nodes]
import { launch, see, send, visit } from '../test/support/browser.js'
import { startServer } from '../test/support/server.js'
import { seed } from './seed.js'

const seconds = 5
const sizes = [2, Number(process.argv[2] ?? 5000)]
const [browser, server] = await Promise.all([launch(), startServer()])

/** Runs in the page: counts its frames, and those in which the text had grown. */
function countFrames(seconds) {
  const text = document.querySelector('[data-status=streaming] .text')
  const gaps = []
  let [grew, length, last] = [0, 0, performance.now()]
  const end = last + seconds * 1000
  return new Promise((resolve) => {
    requestAnimationFrame(function frame() {
      const now = performance.now()
      gaps.push(now - last)
      grew += text.textContent.length > length
      ;[length, last] = [text.textContent.length, now]
      if (now < end) requestAnimationFrame(frame)
      else resolve({ gaps: gaps.sort((a, b) => a - b), grew })
    })
  })
}

try {
  await seed(
    server,
    sizes.map((nodes) => ({ sessionId: `n${nodes}`, runs: nodes / 2, deltas: 30 })),
  )
  for (const nodes of sizes) {
    const context = await browser.newContext({ viewport: { width: 1360, height: 860 } })
    const page = await visit(context, `${server.url}/?window=Infinity#session=n${nodes}`)
    await see(page, 'Completed')
    await send(page, '/stream 100000 120')
    await page.locator('[data-status=streaming] .line').waitFor()
    const devtools = await context.newCDPSession(page)
    await devtools.send('Performance.enable', { timeDomain: 'threadTicks' })
    const busy = async () =>
      (await devtools.send('Performance.getMetrics')).metrics.find(({ name }) => name === 'TaskDuration')
        .value
    const before = await busy()
    const { gaps, grew } = await page.evaluate(countFrames, seconds)
    const cpu = (((await busy()) - before) * 1000) / gaps.length
    console.log(
      `${await page.locator('.node').count()} nodes: ${(gaps.length / seconds).toFixed(1)} frames/s, ` +
        `${(grew / seconds).toFixed(1)} with new text, p99 gap ${gaps[Math.floor(gaps.length * 0.99)].toFixed(1)} ms, ` +
        `${cpu.toFixed(1)} ms of main-thread CPU a frame`,
    )
    await server.call(`n${nodes}/cancel`, {})
    await context.close()
  }
} finally {
  await Promise.all([browser.close(), server.stop()])
}
