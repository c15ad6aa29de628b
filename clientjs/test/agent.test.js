// cmd/e2e runs the helper in real routes, against the server.
import { claimed } from '@holdfast/client/agent'
import { afterEach, expect, test, vi } from 'vitest'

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
