import { createSessions } from '@holdfast/client'
import { afterAll, beforeAll, expect, test } from 'vitest'
import { click, launch, see, visit } from '../support/browser.js'
import { sign, startServer, withLogin } from '../support/server.js'

let browser
let server

beforeAll(async () => {
  ;[browser, server] = await Promise.all([launch(), startServer({ env: withLogin })])
})
afterAll(() => Promise.all([browser?.close(), server?.stop()]))

test('a session that is beyond the first page has its title, and shows with the next page', async () => {
  const token = sign('busy')
  const sessions = createSessions({ url: server.url, token })
  await sessions.create('a', { title: 'The oldest' })
  await Promise.all(Array.from({ length: 50 }, (_, n) => sessions.create(`b${n}`)))
  const page = await visit(await browser.newContext(), `${server.url}/#session=a&token=${token}`)
  await page.getByRole('heading', { name: 'The oldest' }).waitFor()
  expect(await page.locator('#sessions li').count()).toBe(50)
  await click(page, 'Show more')
  await page.locator('#sessions').getByText('The oldest').waitFor()
})

test("an admin finds a user's run, cancels it and erases the space, and the user's sidebar follows", async () => {
  const problems = []
  const open = async (token) => visit(await browser.newContext(), `${server.url}/#token=${token}`, problems)
  const token = sign('a&b <i>')
  const [user, admin] = await Promise.all([
    open(token),
    open(sign('root', { holdfast: { access: 'admin' } })),
  ])
  const sidebar = user.locator('#sessions')
  await server.call('elsewhere/prompt', { text: '/approve' }, token)
  await sidebar.getByText('Needs approval').waitFor()
  await createSessions({ url: server.url, token }).rename('elsewhere', '<b>Refund</b>')
  await sidebar.getByText('<b>Refund</b>').waitFor()
  expect(await user.locator('#operator').count()).toBe(0)

  await admin.getByRole('combobox', { name: 'Sessions to list' }).selectOption('All waiting')
  await admin.getByRole('link', { name: /Refund.*user:a&b <i>/ }).click()
  await see(admin, '/approve')
  await click(admin, 'Stop')
  await sidebar.getByText('Just now').waitFor()
  await admin.getByText('No sessions').waitFor()
  await click(admin, 'Erase space')
  await click(admin, 'Erase')
  await sidebar.locator('li').waitFor({ state: 'detached' })
  expect(problems).toEqual([])
})

test('changes in an admin’s own space do not pile up reads of all spaces', async () => {
  const token = sign('busy root', { holdfast: { access: 'admin' } })
  const page = await visit(await browser.newContext(), `${server.url}/#token=${token}`)
  await page.clock.setFixedTime(Date.now())
  const held = []
  await page.route(/admin\/sessions/, (route) => held.push(route))
  await page.getByRole('combobox', { name: 'Sessions to list' }).selectOption('All spaces')
  for (const count of [1, 2, 3]) {
    await createSessions({ url: server.url, token }).create(`own${count}`)
    await expect.poll(() => page.locator('#sessions li').count()).toBe(count)
  }
  await expect.poll(() => held.length).toBeGreaterThan(0)
  expect(held).toHaveLength(1)
  await held[0].continue()
  await page.getByRole('list', { name: 'Sessions of all spaces' }).getByText('own3').waitFor()
})
