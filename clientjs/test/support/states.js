import { click, see, send, visit } from './browser.js'
import { answer } from './markdown.js'
import { startProxy } from './proxy.js'
import { sign, startServer, withLogin } from './server.js'

export const looks = {
  light: { viewport: { width: 1360, height: 860 }, colorScheme: 'light' },
  dark: { viewport: { width: 1360, height: 860 }, colorScheme: 'dark' },
  phone: { viewport: { width: 360, height: 740 }, colorScheme: 'light' },
  'dark-phone': { viewport: { width: 360, height: 740 }, colorScheme: 'dark' },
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

    await server.call('tour/messages', { runId: 'written', messages: [{ role: 'assistant', text: answer }] })
    await see(page, 'A cold cache')
    await page
      .locator('#picker')
      .setInputFiles({ name: 'build.log', mimeType: 'text/plain', buffer: Buffer.from('ok') })
    await look(page, 'markdown')
    await click(page, 'Remove build.log')

    await page.getByRole('button', { name: 'Regenerate' }).first().click()
    await look(page, 'regenerate', ['dark-phone', 'light'])
    await click(page, 'Cancel')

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
    await look(page, 'drawer', ['phone', 'dark-phone'])

    await page.goto(locked.url)
    await page.getByRole('dialog').waitFor()
    await look(page, 'sign-in')
    await click(page, 'Cancel')
    await look(page, 'signed-out', ['dark-phone', 'light'])

    await locked.call('shared/prompt', { text: '/approve' }, sign('ann'))
    const holdfast = { space: 'user:ann', sessions: ['shared'], access: 'read' }
    await page.goto('about:blank')
    await page.goto(`${locked.url}/#token=${sign('guest', { holdfast })}`)
    for (const text of ['Read-only', 'Waiting for approval']) await see(page, text)
    await look(page, 'read-only', ['dark-phone', 'light'])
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
