import { existsSync } from 'node:fs'
import { delimiter, join } from 'node:path'
import { chromium } from 'playwright-core'

/** Starts the Chromium that CHROMIUM names, or the first on the PATH. */
export function launch() {
  const names = ['chromium', 'chromium-browser', 'google-chrome']
  const found = names.flatMap((name) => process.env.PATH.split(delimiter).map((folder) => join(folder, name)))
  found.push('/Applications/Google Chrome.app/Contents/MacOS/Google Chrome')
  const executablePath = process.env.CHROMIUM ?? found.find(existsSync)
  if (!executablePath)
    throw new Error('no Chromium on the PATH: install it, or set CHROMIUM to a browser’s path')
  return chromium.launch({ executablePath, args: ['--disable-gpu', '--disable-quic'] })
}

/** Opens a page, and adds its uncaught errors, policy violations and React warnings to `problems`. */
export async function visit(context, url, problems = []) {
  const page = await context.newPage()
  page.on('pageerror', (error) => problems.push(error.message))
  page.on('console', (message) => {
    const network = /^(Failed to load resource|WebSocket connection to)/.test(message.text())
    if (message.type() === 'error' && !network) problems.push(message.text())
  })
  await page.goto(url)
  return page
}

export async function send(page, text) {
  await page.getByRole('textbox', { name: 'Prompt' }).fill(text)
  await page.keyboard.press('Enter')
}

export const click = (page, name) => page.getByRole('button', { name, exact: true }).last().click()
export const see = (page, text) => page.locator('main').getByText(text).first().waitFor()
