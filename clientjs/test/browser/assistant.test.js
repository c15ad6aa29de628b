import { LLMock } from '@copilotkit/aimock'
import Database from 'libsql'
import { Webhook } from 'standardwebhooks'
import { afterAll, beforeAll, expect, onTestFinished, test, vi } from 'vitest'
import { call, startAssistant } from '../support/assistant.js'
import { click, launch, see, send, visit } from '../support/browser.js'
import { inspect, pixel } from '../support/inspect.js'

vi.setConfig({ testTimeout: 180_000 })

let browser
beforeAll(async () => {
  browser = await launch()
})
afterAll(() => browser?.close())

async function open(env) {
  const app = await startAssistant(env)
  // With motion, a colour could be measured while it fades from one look to the next.
  const context = await browser.newContext({ timezoneId: 'Asia/Tokyo', reducedMotion: 'reduce' })
  const db = new Database(app.database)
  onTestFinished(() => context.close().then(() => db.close()))
  const problems = []
  async function logIn(name) {
    const page = await visit(context, app.url, problems)
    if (name === 'alice') await inspect(page, 'assistant-login', problems, ['phone'])
    await page.getByLabel('Name').fill(name)
    await page.getByLabel('Password').fill(app.passwordOf(name))
    await click(page, 'Log in')
    await page.getByText(`${name} at`).waitFor()
    return page
  }
  /** Reads all of a member's logs from Holdfast. */
  async function readerOf(name) {
    const token = await (await (await app.logIn(name))(`token/${name}`, {})).text()
    const get = async (path) => (await call(`${app.gateway}/api/sessions${path}`, token)).json()
    return async (type) => {
      const { sessions } = await get('')
      const logs = await Promise.all(
        sessions.map(({ sessionId }) => get(`/${sessionId}/history?before=100000&limit=1000`)),
      )
      return logs.flatMap(({ events }) =>
        events.filter((event) => event.type === type).map(({ data }) => data),
      )
    }
  }
  return { app, logIn, readerOf, problems, query: (sql) => db.prepare(sql).all() }
}

const follow = (page, name) => page.getByRole('link', { name }).click()
const lastReply = (page) => page.locator('.assistant').last()
const ending =
  'Ask me to file an expense, or what time it is. Or have me count, and kill either process meanwhile.'

async function finished(page, text) {
  await lastReply(page).filter({ hasText: text }).filter({ hasText: ending }).waitFor()
  await page.getByRole('button', { name: 'Stop' }).waitFor({ state: 'hidden' })
}

async function expectUsage(page, user, usage) {
  const totals = {}
  for (const { model, inputTokens, outputTokens } of usage) {
    totals[model] = (totals[model] ?? 0) + inputTokens + outputTokens
  }
  const lines = Object.keys(totals)
    .sort()
    .map((model) => `${user}, on the ${model} model: ${totals[model].toLocaleString('en-US')}`)
  expect(lines).not.toEqual([])
  await follow(page, 'Usage')
  await expect.poll(() => page.getByRole('listitem').allTextContents()).toEqual(lines)
}

// It takes half a minute, so it is part of "make test-long".
const longTest = test.runIf(process.env.HOLDFAST_TEST_LONG === '1')

longTest(
  'each feature works, and an answer, its tool and its bill survive a kill of each process',
  async () => {
    const { app, logIn, readerOf, problems, query } = await open()
    const [alice, sam, bob] = await Promise.all(['alice', 'sam', 'bob'].map(logIn))
    const [alices, bobs] = await Promise.all(['alice', 'bob'].map(readerOf))

    // Two models, a system prompt for each tenant, uploads, and a quota.
    await alice.getByLabel('Model').selectOption('smart')
    const picture = { name: 'receipt.png', mimeType: 'image/png', buffer: Buffer.from(pixel, 'base64') }
    await alice.getByLabel('Files').setInputFiles(picture)
    await send(alice, 'Here is my receipt')
    const report = { name: 'report.txt', mimeType: 'text/plain', buffer: Buffer.from('word '.repeat(5000)) }
    await bob.getByLabel('Files').setInputFiles(report)
    await send(bob, 'Read this')
    await finished(alice, /smart model. You sent image\/png and text, .*staff of Acme/)
    await finished(bob, /fast model. .*staff of Globex/)
    expect(await alice.locator('img').evaluate((image) => image.naturalWidth)).toBe(1)
    await expectUsage(bob, 'bob', await bobs('run.usage'))
    await follow(bob, 'Read this')
    await send(bob, 'And more')
    await see(bob, 'Globex has used up this month’s tokens.')
    expect(await bob.getByLabel('Prompt').inputValue()).toBe('And more')
    expect(await bob.locator('aside [aria-current]').allTextContents()).toEqual([' Read this'])
    await bob.close()

    // The tool in the browser, while support watches the same chat.
    await send(alice, 'What time is it?')
    await finished(alice, 'Japan Standard Time')
    await finished(sam, 'Japan Standard Time')

    // The tool that asks first, in a new chat that appears in support's sidebar.
    await follow(alice, 'New chat')
    await lastReply(alice).waitFor({ state: 'detached' })
    await send(alice, 'File an expense for my lunch')
    await follow(sam, 'waiting File an expense')
    expect(await sam.getByRole('button', { name: 'Approve' }).isDisabled()).toBe(true)
    await inspect(alice, 'assistant-approval', problems, ['phone', 'dark'])
    expect(query('SELECT * FROM expenses')).toEqual([])
    await click(alice, 'Approve')

    // Each kill cuts an attempt at the answer that follows the tool.
    const deltas = () => alices('message.assistant.delta').catch(() => [])
    const attempts = async () => (await deltas()).filter(({ text }) => text?.startsWith('I')).length
    const before = 2
    for (const [at, service] of ['Holdfast', 'The app'].entries()) {
      await expect.poll(attempts, { interval: 20 }).toBe(before + at + 1)
      app.signal(service, 'SIGKILL')
    }
    await finished(alice, 'filedBy')
    const paragraphs = ['{"expense":1,"filedBy":"alice"}', 'I have heard back from the tool.', ending]
    await finished(sam, 'filedBy')
    for (const page of [alice, sam])
      expect(await lastReply(page).locator('p').allTextContents()).toEqual(paragraphs)
    expect(
      (await alices('message.assistant.completed')).filter(({ status }) => status === 'superseded'),
    ).toHaveLength(2)

    // Support takes over in mid-answer, writes, and hands back.
    await send(alice, 'Count for me')
    await see(sam, '1, 2, 3')
    await send(alice, 'And file another expense')
    await see(sam, 'And file another expense')
    await click(sam, 'Take over')
    await see(alice, 'sam from support has this chat.')
    await send(alice, 'Was my expense filed?')
    await see(sam, 'Was my expense filed?')
    await send(sam, 'Yes, once.')
    await lastReply(alice).filter({ hasText: 'sam, supportYes, once.' }).waitFor()
    await inspect(sam, 'assistant-support', problems, ['light', 'phone'])
    await click(sam, 'Hand back')
    await see(alice, 'Goodbye!')
    expect(await alices('approval.requested')).toHaveLength(1)

    // The app dies with this run's webhook unread.
    await send(alice, 'Count again')
    await lastReply(alice).filter({ hasText: '1, 2, 3' }).waitFor()
    app.signal('The app', 'SIGSTOP')
    await click(alice, 'Stop')
    await lastReply(alice).filter({ hasText: 'Stopped.' }).waitFor()
    app.signal('The app', 'SIGKILL')
    await expectUsage(alice, 'alice', await alices('run.usage'))
    await inspect(alice, 'assistant-usage', problems, ['light', 'phone'])

    // A webhook that comes twice counts once.
    const billed = query('SELECT * FROM usage')
    const { webhook, model, user } = billed[0]
    const now = new Date()
    const data = { user, usage: [{ model, inputTokens: 1, outputTokens: 1 }] }
    const body = JSON.stringify({ type: 'run.ended', timestamp: now, data })
    const headers = {
      'webhook-id': webhook,
      'webhook-timestamp': Math.floor(now / 1000),
      'webhook-signature': new Webhook(app.secret('hook')).sign(webhook, now, body),
    }
    expect((await fetch(`${app.url}/holdfast`, { method: 'POST', headers, body })).status).toBe(200)
    expect(query('SELECT * FROM usage')).toEqual(billed)
    expect(query('SELECT * FROM expenses')).toEqual([{ id: 1, user: 'alice', what: 'Lunch', dollars: 18 }])
    expect(problems).toEqual([])
  },
)

test('with a key it asks OpenAI’s API, and it keeps tenants and roles apart', async () => {
  const vendor = new LLMock({ host: '127.0.0.1', port: 0, auth: { apiKeys: ['sk-test'] } })
  vendor.addFixtures([
    {
      match: { hasToolResult: true },
      response: { content: 'It is filed.', usage: { input_tokens: 70, output_tokens: 7 } },
    },
    {
      match: { userMessage: 'A taxi' },
      response: { toolCalls: [{ name: 'file_expense', arguments: '{"what":"Taxi","dollars":30}' }] },
    },
  ])
  await vendor.start()
  onTestFinished(() => vendor.stop())
  const { app, logIn, query } = await open({
    OPENAI_API_KEY: 'sk-test',
    OPENAI_BASE_URL: `${vendor.url}/v1`,
  })
  const page = await logIn('bob')
  await page.getByLabel('Model').selectOption('smart')
  await send(page, 'A taxi')
  await click(page, 'Approve')
  await see(page, 'It is filed.')
  expect(query('SELECT user, what FROM expenses')).toEqual([{ user: 'bob', what: 'Taxi' }])
  const asked = vendor.getRequests().map(({ path, body }) => [path, body.model, body.messages[0].content])
  const expected = ['/v1/responses', 'gpt-6.2-sol', expect.stringContaining('Globex')]
  expect(asked).toEqual([expected, expected])
  await expectUsage(page, 'bob', [{ model: 'smart', inputTokens: 70, outputTokens: 7 }])

  const [alice, sam, bob, sue] = await Promise.all(['alice', 'sam', 'bob', 'sue'].map(app.logIn))
  const note = { sessionId: 'first', text: 'Hello', handBack: false }
  const [reading, writing] = await Promise.all(
    [sue, bob].map(async (api) => (await api('token/bob', {})).text()),
  )
  const prompt = (token, fields) =>
    call(`${app.gateway}/api/sessions/first/prompt`, token, { text: 'Hi', ...fields })
  const linked = await prompt(writing, {
    files: [{ url: 'https://127.0.0.1/a.png', mediaType: 'image/png' }],
  })
  expect(await linked.json()).toMatchObject({ code: 'refused', reason: 'link' })
  for (const [response, status] of [
    [await call(`${app.url}/api/login`, '', { name: 'bob', password: app.passwordOf('alice') }), 401],
    [await call(`${app.url}/api/token/bob`, '', {}), 401],
    [await call(`${app.url}/api/token/bob`, reading, {}), 401],
    [await call(`${app.url}/agent`, writing, {}), 401],
    [await call(`${app.url}/holdfast`, writing, {}), 401],
    [await alice('token/bob', {}), 403],
    [await sam('token/bob', {}), 403],
    [await sam('support/bob', note), 403],
    [await bob('support/bob', note), 403],
    [await prompt(reading), 403],
  ]) {
    expect([response.url, response.status]).toEqual([response.url, status])
  }
  expect((await (await alice('usage')).json()).rows).toEqual([])
})
