// Pictures each state of the console into screenshots/, and makes docs/console.png.
import { click, launch, see, send, visit } from '../test/support/browser.js'
import { startServer } from '../test/support/server.js'
import { inEachLook, walkStates } from '../test/support/states.js'

const browser = await launch()
const server = await startServer()
try {
  await walkStates(browser, (page, state, only) =>
    inEachLook(page, only ?? ['dark', 'phone', 'dark-phone', 'light'], (look) =>
      page.screenshot({ path: `screenshots/${state}-${look}.png` }),
    ),
  )

  const titles = ['Draft the release notes', 'Why is the nightly build slow?', 'Plan the billing migration']
  for (const [at, text] of titles.entries()) await server.call(`other${at}/prompt`, { text })
  const context = await browser.newContext({
    viewport: { width: 1480, height: 1020 },
    deviceScaleFactor: 1.5,
  })
  const page = await visit(context, server.url)
  await send(page, 'What do the notes say?')
  await see(page, 'Let me read')
  await click(page, 'Drop connection')
  await see(page, 'Completed')
  await send(page, '/approve')
  await see(page, 'Waiting for approval')
  await send(page, 'Then plan the rest of the work')
  await page.getByText('Queued', { exact: true }).waitFor()
  await page.getByRole('navigation').getByText('Needs approval').waitFor()
  await page.mouse.move(0, 0)
  await page.screenshot({ path: '../docs/console.png' })
} finally {
  await Promise.all([browser.close(), server.stop()])
}
