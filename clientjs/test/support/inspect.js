import axe from 'axe-core'
import { inEachLook } from './states.js'

/** A PNG of one pixel, in base64. */
export const pixel =
  'iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=='

/** Checks a state in each look. With SCREENSHOTS, it also leaves its pictures in that folder. */
export async function inspect(page, state, problems, only) {
  await inEachLook(page, only, async (look) => {
    if (!(await page.evaluate('"axe" in window'))) await page.evaluate(axe.source)
    const { violations } = await page.evaluate('axe.run({ preload: false })')
    for (const { id, nodes } of violations) problems.push(`${state}, ${look}: ${id} at ${nodes[0].html}`)
    const overflows = (parts) => parts.some((part) => part.scrollWidth > part.clientWidth)
    if (await page.locator('html, .scroller, [role=log]').evaluateAll(overflows))
      problems.push(`${state}, ${look}: too wide`)
    if (process.env.SCREENSHOTS)
      await page.screenshot({ path: `${process.env.SCREENSHOTS}/${state}-${look}.png` })
  })
}
