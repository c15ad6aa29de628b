import { once } from 'node:events'
import { createSessions } from '@holdfast/client'
import { agentRoute } from '@holdfast/client/agent'
import { createReceiver, signToken } from '@holdfast/client/server'
import { serve } from '@hono/node-server'
import { Webhook } from 'standardwebhooks'
import { afterAll, beforeAll, describe, expect, test, vi } from 'vitest'
import { startServer, withLogin } from './support/server.js'

const secret = withLogin.HOLDFAST_JWT_SECRET
const hookSecret = `whsec_${'A'.repeat(32)}`

describe('beside the server', () => {
  const heard = { prompts: [], ended: [], deleted: [], asked: [] }
  let server
  let backEnd

  // Each secret ends in a newline, as one that was read from a file does.
  const tokenOf = (options) => signToken({ secret: `${secret}\n`, ...options })
  const sessionsOf = (options, space) =>
    createSessions({ url: server.url, space, token: () => tokenOf(options) })

  beforeAll(async () => {
    const receiver = createReceiver({
      secret: `${hookSecret}\n`,
      async onPrompt(prompt) {
        heard.prompts.push(prompt)
        if (prompt.text === 'slow') await new Promise((resolve) => setTimeout(resolve, 300))
        if (prompt.text === 'forgotten') return
        return prompt.text === 'no' ? { refuse: { code: 'quota', message: 'Used up.' } } : { system: 'Hi.' }
      },
      async onRunEnded(run) {
        heard.ended.push(run)
        if (run.sessionId === 'a' && heard.ended.filter(({ id }) => id === run.id).length === 1)
          throw new Error('the database is away')
      },
      onSessionDeleted: (session) => heard.deleted.push(session),
    })
    const route = agentRoute({ key: 'the-key\n' }, (body) => {
      heard.asked.push(body)
      if (body.holdfast.user === 'eve')
        return new Response(new ReadableStream(), { headers: { 'content-type': 'text/event-stream' } })
      const finish = { type: 'finish', messageMetadata: { usage: { inputTokens: 3, outputTokens: 4 } } }
      const headers = { 'content-type': 'text/event-stream' }
      return new Response(`data: ${JSON.stringify(finish)}\n\n`, { headers })
    })
    const fetch = (request) => (request.url.endsWith('/agent') ? route : receiver)(request)
    backEnd = serve({ fetch, hostname: '127.0.0.1', port: 0, overrideGlobalObjects: false })
    await once(backEnd, 'listening')
    const url = `http://127.0.0.1:${backEnd.address().port}`
    const agent = ['--agent', 'ai-sdk', '--agent-url', `${url}/agent`, '--model', 'small']
    server = await startServer({
      args: ['--hook-url', url, '--hook-timeout', '1m', '--webhook-url', url, ...agent],
      env: { ...withLogin, HOLDFAST_HOOK_SECRET: hookSecret, HOLDFAST_AGENT_KEY: 'the-key' },
    })
  })
  afterAll(() => server.stop().then(() => backEnd.close()))

  test('a prompt reaches the hook and the route, and a webhook whose handler throws comes again', async () => {
    const alice = { sub: 'älice', space: 'acme/älice', claims: { plan: 'pro' } }
    await server.call('a/prompt', { text: 'Grüße', runId: 'r' }, await tokenOf(alice))
    await expect.poll(() => heard.ended).toHaveLength(2)
    await sessionsOf(alice).delete('a')
    await expect.poll(() => heard.deleted).toHaveLength(1)

    const run = { space: 'acme/älice', user: 'älice', sessionId: 'a', runId: 'r' }
    const known = { ...run, claims: { plan: 'pro' }, sessionMetadata: {} }
    expect(heard.prompts).toMatchObject([{ ...known, text: 'Grüße', files: [] }])
    expect(heard.asked).toMatchObject([{ model: 'small', holdfast: { ...known, system: 'Hi.' } }])
    const [first, second] = heard.ended
    expect(first).toMatchObject({ ...run, usage: [{ model: 'small', inputTokens: 3, outputTokens: 4 }] })
    expect(first).toMatchObject({ id: expect.any(String), timestamp: expect.stringMatching(/^2.*Z$/) })
    expect(second).toEqual(first)
    expect(heard.deleted[0]).toMatchObject({ sessionId: 'a', threadIds: [heard.asked[0].id] })
  })

  test.for([
    ['no', 'quota'],
    ['forgotten', 'unavailable'],
  ])('the prompt "%s" is not let through', async ([text, error]) => {
    await expect(server.call('b/prompt', { text }, await tokenOf({ sub: 'bob' }))).rejects.toThrow(error)
  })

  test('a cancel of all ends the run, its queue and a prompt at the hook, and starts none', async () => {
    const [token, eve] = [await tokenOf({ sub: 'eve' }), sessionsOf({ sub: 'eve' })]
    for (const runId of ['one', 'two']) await server.call('e/prompt', { text: runId, runId }, token)
    const slow = server.call('e/prompt', { text: 'slow', runId: 'slow' }, token)
    await expect.poll(() => heard.prompts.at(-1).text, { interval: 5 }).toBe('slow')
    expect(await eve.cancel('e', { all: true })).toMatchObject({ cancelled: true })
    await slow
    const log = await server.log('e', token)
    const runs = (type) => log.filter((event) => event.type === type).map(({ data }) => data.runId)
    expect([runs('run.started'), runs('run.cancelled')]).toEqual([['one'], ['one', 'two', 'slow']])
    expect(await eve.cancel('e', { all: true })).toMatchObject({ cancelled: false })
    expect(await eve.cancel('e')).toMatchObject({ cancelled: false })
    await expect(eve.cancel('e', { all: true, runId: 'one' })).rejects.toThrow('runId or all')
    const reader = sessionsOf({ sub: 'eve', access: 'read' })
    await expect(reader.cancel('e', { all: true })).rejects.toMatchObject({ code: 'forbidden' })
  })

  test('the agents are named to a user, and to nobody else', async () => {
    expect(await sessionsOf({ sub: 'bob' }).agents()).toHaveLength(1)
    await expect(createSessions({ url: server.url }).agents()).rejects.toMatchObject({ code: 'unauthorized' })
  })

  test('an admin writes messages in once, and their user pages through them', async () => {
    const admin = sessionsOf({ sub: 'sam', access: 'admin' }, 'user:bob')
    const messages = [
      { role: 'user', text: 'Help', by: 'bob' },
      { role: 'assistant', text: 'Here' },
    ]
    expect(await admin.write('c', { runId: 'w', messages })).toMatchObject({ duplicate: false })
    expect(await admin.write('c', { runId: 'w', messages })).toMatchObject({ duplicate: true })
    await admin.write('c', { messages: [{ role: 'assistant', text: 'Bye' }] })

    const bob = sessionsOf({ sub: 'bob' })
    const last = await bob.messages('c', { limit: 2 })
    expect(last).toMatchObject({ messages: [{ text: 'Here', by: 'sam' }, { text: 'Bye' }], hasMore: true })
    const first = await bob.messages('c', { before: last.messages[0].seq })
    expect(first).toMatchObject({ messages: [messages[0]], hasMore: false })
    await expect.poll(() => heard.ended.find(({ runId }) => runId === 'w.1')?.usage).toEqual([])
  })

  test.for([
    [{ access: 'read' }, 'forbidden'],
    [{ sessions: ['other'] }, 'forbidden'],
    [{ access: 'read', claims: { holdfast: { access: 'admin' } } }, 'forbidden'],
    [{ seconds: -2, claims: { exp: 2 ** 32 } }, 'unauthorized'],
  ])('a token with %j cannot make a session', async ([options, code]) => {
    await expect(sessionsOf({ sub: 'bob', ...options }).create('d')).rejects.toMatchObject({ code })
  })
})

function signed(type, { key = hookSecret, at = new Date(), data = {}, change = (body) => body } = {}) {
  const body = JSON.stringify({ type, timestamp: 'then', data })
  const headers = {
    'webhook-id': 'w1',
    'webhook-timestamp': Math.floor(at / 1000),
    'webhook-signature': new Webhook(key).sign('w1', at, body),
  }
  return new Request('http://127.0.0.1/', { method: 'POST', headers, body: change(body) })
}

test.for([
  ['has no signature', () => new Request('http://127.0.0.1/', { method: 'POST', body: '{"type":"prompt"}' })],
  ['has another key', () => signed('prompt', { key: `whsec_${'B'.repeat(32)}` })],
  ['was changed', () => signed('prompt', { change: (body) => body.replace('then', 'now') })],
  ['is an hour old', () => signed('prompt', { at: new Date(Date.now() - 3_600_000) })],
])('a request that %s reaches no handler', async ([, request]) => {
  const onPrompt = vi.fn()
  expect((await createReceiver({ secret: hookSecret, onPrompt })(request())).status).toBe(401)
  expect(onPrompt).not.toHaveBeenCalled()
})

test('each type goes to its handler, and one that has none is accepted', async () => {
  const onApprovalRequested = vi.fn(() => 'not for Holdfast')
  const onCredentials = ({ user }) => ({ headers: { user } })
  const receive = createReceiver({ secret: hookSecret, onApprovalRequested, onCredentials })
  const answer = async (type) => (await receive(signed(type, { data: { user: 'bob' } }))).json()
  expect(await answer('credentials')).toEqual({ headers: { user: 'bob' } })
  for (const type of ['approval.requested', 'prompt', 'run.ended', 'new'])
    expect(await answer(type)).toEqual({})
  expect(onApprovalRequested.mock.calls).toEqual([[{ id: 'w1', timestamp: 'then', user: 'bob' }]])
})

test.for([undefined, 'Bearer', 'Bearer ke', 'Bearer keys', 'key'])('a route refuses %s', async (given) => {
  const request = new Request('http://127.0.0.1/', { headers: given && { authorization: given } })
  expect((await agentRoute({ key: 'key' }, () => new Response())(request)).status).toBe(401)
})

test('a secret that is missing or weak is refused by name', async () => {
  for (const weak of [undefined, '', ' \n', 'whsec_', 'whsec_AAAA']) {
    expect(() => createReceiver({ secret: weak })).toThrow('HOLDFAST_HOOK_SECRET')
    await expect(signToken({ secret: weak, sub: 'bob' })).rejects.toThrow('HOLDFAST_JWT_SECRET')
  }
  for (const key of [undefined, '', ' \n']) expect(() => agentRoute({ key })).toThrow('HOLDFAST_AGENT_KEY')
  await expect(signToken({ secret })).rejects.toThrow('sub')
})
