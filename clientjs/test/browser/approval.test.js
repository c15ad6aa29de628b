import { once } from 'node:events'
import { createServer } from 'node:http'
import { json } from 'node:stream/consumers'
import axe from 'axe-core'
import { afterAll, beforeAll, expect, test } from 'vitest'
import { click, launch, see, send, visit } from '../support/browser.js'
import { startServer } from '../support/server.js'

/** The values that users have answered with. */
const answers = []

/** An AG-UI agent that asks for a value of the schema which is its prompt. */
const agent = createServer(async (request, response) => {
  const { threadId, runId, messages, resume } = await json(request)
  const interrupts = [
    { id: 'i', reason: 'input_required', message: 'Which?', responseSchema: JSON.parse(messages[0].content) },
  ]
  if (resume) answers.push(resume[0].payload)
  response.setHeader('content-type', 'text/event-stream')
  for (const event of [
    { type: 'RUN_STARTED' },
    { type: 'RUN_FINISHED', outcome: resume ? undefined : { type: 'interrupt', interrupts } },
  ]) {
    response.write(`data: ${JSON.stringify({ ...event, threadId, runId })}\n\n`)
  }
  response.end()
})

let browser
let server
beforeAll(async () => {
  await once(agent.listen(0, '127.0.0.1'), 'listening')
  const args = ['--agent', 'agui', '--agent-url', `http://127.0.0.1:${agent.address().port}/`]
  ;[browser, server] = await Promise.all([launch(), startServer({ args })])
})
afterAll(() => Promise.all([browser?.close(), server?.stop(), agent.close()]))

async function ask(schema) {
  const page = await visit(browser, server.url)
  await send(page, JSON.stringify(schema))
  const approve = async (outcome) => {
    await click(page, 'Approve')
    await see(page, outcome)
  }
  return { page, approve }
}

test('an object’s schema becomes a form, whose mistakes are named', async () => {
  const properties = {
    city: { type: 'string', title: 'City', description: '<b>Where to go</b>' },
    nights: { type: 'integer', minimum: 1 },
    seat: { enum: ['aisle', 'window'], default: 'window' },
    pets: { type: 'boolean' },
    tags: { type: 'array' },
    remark: { type: 'string' },
  }
  const { page, approve } = await ask({ type: 'object', properties, required: ['city', 'nights'] })
  await approve('“City” needs a value.')
  await page.evaluate(axe.source)
  expect((await page.evaluate(() => globalThis.axe.run('.approval'))).violations).toEqual([])
  await page.getByLabel('City', { exact: true }).fill('Paris')
  const form = page.locator('.approval')
  await form.getByLabel('nights').fill('two')
  await approve('“nights” must be a number.')
  await form.getByLabel('nights').fill('0')
  await approve(/does not satisfy.*nights/)
  await form.getByLabel('nights').fill('2')
  await form.getByLabel('pets').selectOption('No')
  await form.getByLabel('tags').fill('[quiet]')
  await approve('“tags” must be JSON')
  await form.getByLabel('tags').fill('["quiet"]')
  await approve('Completed')
  expect(answers.at(-1)).toEqual({ city: 'Paris', nights: 2, seat: 'window', pets: false, tags: ['quiet'] })
})

test('a schema of a string takes the text as it is', async () => {
  const { page, approve } = await ask({ type: 'string' })
  await page.getByLabel('Your answer').fill('12')
  await approve('Completed')
  expect(answers.at(-1)).toBe('12')
})
