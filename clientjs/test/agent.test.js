// cmd/e2e runs the helper in real routes, against the server.
import { once } from 'node:events'
import { createServer } from 'node:http'
import { json } from 'node:stream/consumers'
import { claimed } from '@holdfast/client/agent'
import { afterEach, expect, onTestFinished, test, vi } from 'vitest'

afterEach(() => vi.useRealTimers())

/** Calls a claimed tool, with a gateway that gives the answers in turn and then the last one again. */
function call(answers, { headers = new Headers({ 'Holdfast-Ticket': 'T' }), execute = () => 'ran' } = {}) {
  const claims = []
  const fetch = async (url, init) => {
    claims.push({ url, ...init.headers, ...JSON.parse(init.body) })
    return answers[Math.min(claims.length, answers.length) - 1]()
  }
  const run = vi.fn(execute)
  const tools = claimed({ pay: { execute: run } }, { request: { headers }, url: 'http://gateway/hf', fetch })
  return { claims, run, output: tools.pay.execute({}, { toolCallId: 'call_1' }) }
}
const granted = () => Response.json({ granted: true })
const lost = () => Promise.reject(new TypeError('fetch failed'))

test('a claim whose reply is lost is asked again with the same claimId', async () => {
  const { claims, output } = call([lost, granted], { headers: { 'holdfast-ticket': 'T' } })
  expect(await output).toBe('ran')
  const claim = { url: 'http://gateway/hf/api/claim', authorization: 'Bearer T', call: 'call_1' }
  expect(claims).toEqual([{ ...claim, claimId: expect.any(String) }, claims[0]])
})

test('a refused call gives its logged result', async () => {
  const { run, output } = call([
    () => Response.json({ granted: false, result: { status: 'completed', output: 7 } }),
  ])
  expect(await output).toBe(7)
  expect(run).not.toHaveBeenCalled()
})

test.each([
  ['is refused', () => Response.json({ granted: false }), 1],
  ['has an unknown outcome', () => Response.json({ granted: false, result: { status: 'unknown' } }), 1],
  ['has a wrong ticket', () => new Response('', { status: 401 }), 1],
  ['gets a web page', () => new Response('<html>'), 4],
  ['cannot reach Holdfast', lost, 4],
])('a tool does not run if its claim %s', async (_, answer, tries) => {
  vi.useFakeTimers()
  const { claims, run, output } = call([answer])
  const outcome = output.catch((error) => error.message)
  await vi.waitFor(
    async () => expect(await Promise.race([outcome, 'waits'])).toMatch(/^the tool did not run[^/]*$/),
    {
      interval: 20,
      timeout: 30_000,
    },
  )
  expect([claims.length, run.mock.calls.length]).toEqual([tries, 0])
})

test('a tool does not run for a request that has no ticket', async () => {
  const { claims, run, output } = call([granted], { headers: new Headers() })
  await expect(output).rejects.toThrow('no Holdfast-Ticket')
  expect([claims.length, run.mock.calls.length]).toEqual([0, 0])
})

test('a tool that yields gives its last output, and one with no execute is left alone', async () => {
  async function* execute() {
    yield 'half'
    yield 'whole'
  }
  expect(await call([granted], { execute }).output).toBe('whole')
  const ask = { description: 'asks' }
  expect(claimed({ ask }, { request: { headers: {} }, url: '' }).ask).toBe(ask)
})

/** Gives a claimed tool with no `fetch`, before a server whose `answer` gets each response and body. */
async function serve(answer) {
  const claims = []
  const server = createServer(async (request, response) => {
    const body = await json(request)
    claims.push({ path: request.url, authorization: request.headers.authorization, body })
    answer(response, body, claims.length - 1)
  })
  await once(server.listen(0, '127.0.0.1'), 'listening')
  onTestFinished(() => server.close().closeAllConnections())
  const url = `http://127.0.0.1:${server.address().port}`
  const run = vi.fn((input) => input)
  const pay = (ticket, abortSignal) =>
    claimed(
      { pay: { execute: run } },
      { request: { headers: { 'holdfast-ticket': ticket } }, url },
    ).pay.execute(`ran ${ticket}`, { toolCallId: 'é', abortSignal })
  return { claims, run, pay }
}

async function callServer(answers, abortSignal) {
  const { pay, ...seen } = await serve((response, _, at) => answers[at](response))
  return { ...seen, output: pay('T', abortSignal) }
}
const grant = (response) => response.end('{"granted":true}')

test('under Node a claim is asked again after a reset, and after half a reply', async () => {
  const half = (response) => response.write('{"granted":true}', () => response.destroy())
  const { claims, output } = await callServer([(response) => response.destroy(), half, grant])
  expect(await output).toBe('ran T')
  const body = { call: 'é', claimId: claims[0].body.claimId }
  const claim = { path: '/api/claim', authorization: 'Bearer T', body }
  expect(claims).toEqual([claim, claim, claim])
})

test('under Node a long logged result comes whole, and a refusal keeps its code', async () => {
  const result = { status: 'completed', output: '€'.repeat(100_000) }
  const logged = await callServer([(response) => response.end(JSON.stringify({ granted: false, result }))])
  expect(await logged.output).toBe(result.output)
  const refused = await callServer([
    (response) => response.writeHead(400).end('{"type":"error","code":"bad_frame"}'),
  ])
  await expect(refused.output).rejects.toMatchObject({ code: 'bad_frame' })
})

test('a claim that gets no answer is asked again', async () => {
  vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'] })
  const { claims, output } = await callServer([() => {}, grant])
  await vi.waitFor(() => expect(claims).toHaveLength(1), { interval: 20, timeout: 15_000 })
  await vi.advanceTimersByTimeAsync(20_000)
  await vi.waitFor(() => expect(claims).toHaveLength(2), { interval: 20, timeout: 15_000 })
  expect(await output).toBe('ran T')
})

test('a tool does not run if its request ends while it is claimed', async () => {
  const request = new AbortController()
  const endThenGrant = (response) => {
    request.abort()
    grant(response)
  }
  const { run, output } = await callServer([endThenGrant], request.signal)
  await expect(output).rejects.toThrow('the tool did not run')
  expect(run).not.toHaveBeenCalled()
})

test('claims of one moment go in batches, and one that is not granted there is asked again alone', async () => {
  const { claims, pay } = await serve((response, body) =>
    response.end(JSON.stringify(body.map?.(({ ticket }) => ticket !== 'T33') ?? { granted: false })),
  )
  const tickets = Array.from({ length: 40 }, (_, at) => `T${at}`)
  const outputs = await Promise.all(tickets.map((ticket) => pay(ticket).catch(() => 'refused')))
  expect(outputs).toEqual(tickets.map((ticket) => (ticket === 'T33' ? 'refused' : `ran ${ticket}`)))
  const alone = claims.find(({ authorization }) => authorization)
  const batches = claims.filter((claim) => claim !== alone).map(({ body }) => body)
  expect(batches.map((batch) => batch.length).sort()).toEqual([32, 8])
  expect(batches.flat()).toContainEqual({ ticket: 'T33', ...alone.body })
})

test.each([
  ['is refused', (response) => response.writeHead(401).end()],
  ['is cut', (response) => response.destroy()],
  ['gets other JSON', (response) => response.end('{"granted":true}')],
])('if a batch %s, each claim is asked alone', async (_, fail) => {
  const { claims, pay } = await serve((response, body) => (Array.isArray(body) ? fail : grant)(response))
  expect(await Promise.all([pay('A'), pay('B')])).toEqual(['ran A', 'ran B'])
  expect(claims.map(({ authorization }) => authorization).sort()).toEqual(['Bearer A', 'Bearer B', undefined])
})
