import { expect, onTestFinished, test } from 'vitest'
import { startWithHook } from '../support/backend.js'
import { launch, see, send, visit } from '../support/browser.js'

test('the console offers each agent, and keeps a prompt that the hook refused', async () => {
  const server = await startWithHook(({ text }) => (text === 'no' ? { refuse: { message: 'Used up.' } } : {}))
  const browser = await launch()
  onTestFinished(() => browser.close().then(server.stop))
  const problems = []
  const page = await visit(browser, `${server.url}/#session=a`, problems)
  await page.getByRole('combobox', { name: 'Agent' }).selectOption('careful')
  await send(page, '/stream 1 0')
  await see(page, 'Completed')
  await send(page, 'no')
  await page.getByText('Used up.').waitFor()
  expect(await page.getByRole('textbox', { name: 'Prompt' }).inputValue()).toBe('no')
  expect([await server.agentsOf('a'), problems]).toEqual([['careful'], []])
})
