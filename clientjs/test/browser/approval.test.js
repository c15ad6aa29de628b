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
  await approve('“nights” must be a whole number, at least 1.')
  await form.getByLabel('nights').fill('2')
  await form.getByLabel('pets').selectOption('No')
  await form.getByLabel('tags').fill('[quiet]')
  await approve('“tags” must be JSON')
  await form.getByLabel('tags').fill('["quiet"]')
  await approve('Completed')
  expect(answers.at(-1)).toEqual({ city: 'Paris', nights: 2, seat: 'window', pets: false, tags: ['quiet'] })
})

test('Pydantic’s optional values, enums and nested models get controls, and refusals are in plain words', async () => {
  const optional = (schema, title) => ({ anyOf: [schema, { type: 'null' }], default: null, title })
  const { page, approve } = await ask({
    $defs: {
      Seat: { enum: ['aisle', 'window'], title: 'Seat', type: 'string' },
      Count: { type: 'integer' },
      Trip: { type: 'object', properties: { code: { type: 'string', maxLength: 3 } }, required: ['code'] },
    },
    type: 'object',
    properties: {
      note: optional({ type: 'string' }, 'Note'),
      share: optional({ type: 'number', maximum: 1 }, 'Share'),
      seat: { $ref: '#/$defs/Seat' },
      spare: { anyOf: [{ $ref: '#/$defs/Seat' }, { type: 'null' }] },
      bags: optional({ $ref: '#/$defs/Count' }, 'Bags'),
      trip: { $ref: '#/$defs/Trip' },
    },
    required: ['seat', 'spare', 'trip'],
  })
  await see(page, 'Which?')
  expect(await page.locator('.approval pre').count()).toBe(0)
  await page.getByLabel('Note (optional)').fill('by the door')
  await page.getByLabel(/^seat/).selectOption('aisle')
  await page.getByLabel('trip: code').fill('CDG')
  await page.getByLabel('Share').fill('5')
  await approve('“Share” must be a number, at most 1.')
  await page.getByLabel('Share').fill('.5')
  await page.getByLabel('trip: code').fill('Paris')
  await approve('“trip: code” must be text, at most 3 characters long.')
  await page.getByLabel('trip: code').fill('CDG')
  await approve('Completed')
  const trip = { code: 'CDG' }
  expect(answers.at(-1)).toEqual({ note: 'by the door', share: 0.5, seat: 'aisle', spare: null, trip })
})

test('a schema of a string takes the text as it is', async () => {
  const { page, approve } = await ask({ type: 'string' })
  await page.getByLabel('Your answer').fill('12')
  await approve('Completed')
  expect(answers.at(-1)).toBe('12')
})
