import { click, see, send, visit } from './browser.js'
import { startProxy } from './proxy.js'
import { startServer, withLogin } from './server.js'

export const looks = {
  light: { viewport: { width: 1360, height: 860 }, colorScheme: 'light' },
  dark: { viewport: { width: 1360, height: 860 }, colorScheme: 'dark' },
  phone: { viewport: { width: 360, height: 740 }, colorScheme: 'light' },
}

/** Takes the console through each of its states, and calls `look(page, state, only)` in each. */
export async function walkStates(browser, look, problems) {
  const [server, locked] = await Promise.all([startServer(), startServer({ env: withLogin })])
  const net = await startProxy(server)
  const context = await browser.newContext(looks.light)
  try {
    const page = await visit(context, `${net.url}/#session=tour`, problems)
    await see(page, 'A tool that asks first')
    await look(page, 'empty')

    for (const text of ['What do the notes say?', '/plan']) await send(page, text)
    await see(page, '2 of 2')
    await look(page, 'plan')

    await send(page, '/approve')
    await send(page, '/fail')
    await see(page, 'Waiting for approval')
    await page.getByText('tool.result').first().click()
    await look(page, 'approval')

    await click(page, 'Deny')
    await see(page, 'The run failed')
    await send(page, '/stream 100000 4')
    await see(page, /2@\d+/)
    await server.kill()
    await server.start()
    await see(page, 'Superseded')
    await look(page, 'recovered')

    net.setOffline(true)
    await send(page, 'Sent while offline')
    await see(page, 'cannot reach')
    await page.getByRole('button', { name: 'Edit', exact: true }).last().click()
    await look(page, 'offline')

    await page.setViewportSize(looks.phone.viewport)
    await page.locator('#sidebar').waitFor({ state: 'hidden' })
    await click(page, 'Sessions')
    await look(page, 'drawer', ['phone'])

    await page.goto(locked.url)
    await page.getByRole('dialog').waitFor()
    await look(page, 'sign-in')
  } finally {
    await context.close()
    net.close()
    await Promise.all([server.stop(), locked.stop()])
  }
}

/** Calls `act(name)` with the page in each look, or in those that `only` names. */
export async function inEachLook(page, only, act) {
  for (const name of only ?? ['dark', 'phone', 'light']) {
    await page.emulateMedia({ colorScheme: looks[name].colorScheme })
    await page.setViewportSize(looks[name].viewport)
    await page.evaluate(
      () => new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve))),
    )
    await act(name)
  }
}
