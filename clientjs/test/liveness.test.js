import { createClient } from '@holdfast/client'
import { afterEach, beforeEach, expect, test, vi } from 'vitest'
import { fakeSockets, scriptedClient } from './support/fakes.js'
import { numbered } from './support/logs.js'
import { createStorage } from './support/views.js'

const pass = (ms = 0) => vi.advanceTimersByTimeAsync(ms)
const opening = [
  ['run.started', { runId: 'r' }],
  ['message.assistant.started', { runId: 'r', messageId: 'm' }],
]
const deltas = (count) => Array(count).fill(['message.assistant.delta', { messageId: 'm', text: 'x' }])
const log = numbered([...opening, ...deltas(5000)])
let page

beforeEach(() => {
  vi.useFakeTimers()
  page = new EventTarget()
  vi.stubGlobal('addEventListener', page.addEventListener.bind(page))
  vi.stubGlobal('removeEventListener', page.removeEventListener.bind(page))
})
afterEach(() => {
  vi.useRealTimers()
  vi.restoreAllMocks()
})

async function connect(options) {
  const { sockets, WebSocket } = fakeSockets()
  const client = createClient({ url: 'ws://127.0.0.1/ws', WebSocket, ...options })
  const session = client.session('s')
  session.subscribe(() => {})
  await pass()
  return { client, session, sockets }
}

test.each([
  ['ws://h:1/ws', 'ws://h:1/ws'],
  ['http://h', 'ws://h/ws'],
  ['https://h/agent/', 'wss://h/agent/ws'],
  ['wss://h/agent/ws/', 'wss://h/agent/ws'],
  [new URL('https://h/news'), 'wss://h/news/ws'],
])('the url %s means the socket %s', async (url, socket) => {
  expect((await connect({ url })).sockets[0].url).toBe(socket)
})

test('a client that nobody uses opens nothing, and a closed one leaves no timer', async () => {
  const { sockets: none, WebSocket } = fakeSockets()
  createClient({ url: 'ws://h/ws', WebSocket }).session('s').getSnapshot()
  await pass(60_000)
  expect(none).toEqual([])

  const { client, session, sockets } = await connect()
  sockets[0].greet()
  const prompt = session.prompt('x').catch((error) => error.code)
  client.close()
  await pass(1)
  page.dispatchEvent(new Event('online'))
  expect([await prompt, vi.getTimerCount(), sockets[0].closed, sockets.length]).toEqual([
    'closed',
    0,
    true,
    1,
  ])
})

test('backoff grows while a server accepts and closes at once, and resets after a healthy connection', async () => {
  const { sockets } = await connect()
  async function flap(livesMs) {
    const count = sockets.length
    sockets.at(-1).greet()
    await pass(livesMs)
    sockets.at(-1).onclose()
    const closedAt = Date.now()
    while (sockets.length === count) await pass(25)
    return sockets.at(-1).madeAt - closedAt
  }
  const spread = new Set()
  for (let failures = 0; failures < 10; failures++) {
    const share = (await flap(0)) / Math.min(250 * 2 ** failures, 16_000)
    expect(share).toBeGreaterThanOrEqual(0.5)
    expect(share).toBeLessThanOrEqual(1)
    spread.add(share)
  }
  expect(spread.size).toBeGreaterThan(3)
  expect(await flap(6000)).toBeLessThanOrEqual(250)
})

test('a server that never greets is given up on, with an error that names the causes', async () => {
  const { session, sockets } = await connect()
  await pass(10_300)
  expect([sockets[0].closed, sockets.length]).toEqual([true, 2])
  expect(session.getSnapshot().error.message).toMatch(/cannot reach http:\/\/127.0.0.1\/.*--allow-origin/)
  sockets[1].greet()
  expect(session.getSnapshot()).toMatchObject({ connection: 'open', error: null })
})

test('a silent socket is replaced, and its late frames are ignored', async () => {
  const { session, sockets } = await connect()
  sockets[0].greet()
  await pass(15_000)
  sockets[0].say({ type: 'pong', heads: {} })
  await pass(15_000)
  expect(sockets[0].closed).toBe(false)
  await pass(15_300)
  sockets[1].greet()
  sockets[0].say({ type: 'events', sessionId: 's', events: log.slice(0, 2) })
  sockets[0].onclose()
  expect(session.getSnapshot()).toMatchObject({ lastSeq: -1, connection: 'open' })
})

test('a slow upload is not taken for silence', async () => {
  const { sockets } = await connect()
  sockets[0].greet()
  for (const left of [9000, 8000, 7000, 6000]) {
    sockets[0].bufferedAmount = left
    await pass(15_000)
  }
  expect(sockets[0].closed).toBe(false)
})

test.each(['online', 'visibilitychange'])(
  '%s checks an open socket, and ends a wait, at once',
  async (type) => {
    const { sockets } = await connect()
    sockets[0].greet()
    page.dispatchEvent(new Event(type))
    expect(sockets[0].all('ping')).toHaveLength(1)
    await pass(3000)
    expect([sockets[0].closed, sockets.length]).toEqual([true, 1])
    page.dispatchEvent(new Event(type))
    await pass()
    expect(sockets).toHaveLength(2)
  },
)

test('a token is refreshed on the live socket, and after a refusal', async () => {
  const token = vi.fn(({ refresh }) => (refresh ? 'fresh' : 'cached\n'))
  const { sockets } = await connect({ token })
  sockets[0].greet('required')
  expect(sockets[0].sent).toMatchObject([{ type: 'auth', token: 'cached' }])
  sockets[0].answer('auth', { type: 'error', code: 'unauthorized', message: 'expired', retry: true })
  await pass(250)
  sockets[1].greet('required')
  sockets[1].answer('auth', { sub: 'ann', space: 'x', expiresAt: Date.now() + 40_000 })
  await pass(15_000)
  expect(sockets[1].all('auth')).toMatchObject([{ token: 'fresh' }, { token: 'fresh' }])
})

test('with opaque tokens, the server’s word on the user keeps the outbox from crossing', async () => {
  const { session, sockets } = await connect({ token: () => 'opaque' })
  const logIn = (socket, sub) => {
    socket.greet('required')
    socket.answer('auth', { sub, space: sub })
  }
  logIn(sockets[0], 'ann')
  sockets[0].say({ type: 'events', sessionId: 's', events: log.slice(0, 3) })
  const prompt = session.prompt('secret').catch((error) => error.code)
  sockets[0].onclose()
  await pass(250)
  logIn(sockets[1], 'bob')
  await pass(1000)
  expect(await prompt).toBe('user_changed')
  expect(sockets[1].sent).toMatchObject([{ type: 'auth' }, { type: 'resume', after: -1 }])
  expect(session.getSnapshot()).toMatchObject({ nodes: [], pending: [] })
})

test('a hole is asked for once, with afterTime, and again at the next pong', async () => {
  const { sockets } = await connect()
  const [socket] = sockets
  socket.greet()
  for (const seq of [0, 2, 3, 0]) socket.say({ type: 'events', sessionId: 's', events: [log[seq]] })
  socket.say({ type: 'from-the-future', sessionId: 's' })
  expect(socket.all('resume')).toMatchObject([{ after: -1 }, { after: 0, afterTime: 1000 }])
  socket.say({ type: 'pong', heads: { s: 3 } })
  expect(socket.all('resume')).toHaveLength(3)
  socket.say({ type: 'events', sessionId: 's', events: log.slice(1, 4) })
  socket.say({ type: 'pong', heads: { s: 3 } })
  expect(socket.all('resume')).toHaveLength(3)
})

test('a throttled prompt is sent again with its runId, and a cancel does not wait behind it', async () => {
  const { session, sockets } = await connect()
  const [socket] = sockets
  socket.greet()
  const prompt = session.prompt('x')
  await pass()
  socket.answer('prompt', { type: 'error', code: 'a_new_code', message: '', retry: true })
  await pass()
  session.cancel('another')
  expect(socket.all('cancel')).toHaveLength(1)
  socket.answer('cancel', { cancelled: true })
  await pass(250)
  const [first, second] = socket.all('prompt')
  expect(second.runId).toBe(first.runId)
  socket.answer('prompt', { runId: first.runId, seq: 0 })
  expect((await prompt).runId).toBe(first.runId)
})

test('a stored prompt that is refused shows as the error, and a broken storage loses nothing', async () => {
  vi.spyOn(console, 'error').mockImplementation(() => {})
  const storage = createStorage()
  const first = await connect({ storage })
  first.sockets[0].greet()
  first.session.prompt('x').catch(() => {})
  first.client.close()
  storage.setItem(`${storage.key(0)}0`, '{not json')
  const { session, sockets } = await connect({ storage })
  sockets[0].greet()
  await pass()
  sockets[0].answer('prompt', { type: 'error', code: 'forbidden', message: '', retry: false })
  await pass()
  expect([session.getSnapshot().error.code, storage.length]).toEqual(['forbidden', 0])
  storage.setItem = () => {
    throw new Error('over quota')
  }
  session.prompt('y')
  expect(sockets[0].all('prompt').at(-1).text).toBe('y')
})

test('5,000 deltas at once are one call of a listener, and one that throws harms no other', async () => {
  const logged = vi.spyOn(console, 'error').mockImplementation(() => {})
  const { client, feed } = scriptedClient()
  const { subscribe } = client.session('s')
  const listener = vi.fn()
  subscribe(() => {
    throw new Error('a bug')
  })
  subscribe(listener)
  for (const event of log) feed([event])
  await pass()
  expect(listener).toHaveBeenCalledOnce()
  expect(listener.mock.calls[0][0].nodes[0].text).toHaveLength(5000)
  expect(logged).toHaveBeenCalledOnce()
})

test('ready() gives up on a server that stays away, with the reason', async () => {
  const { session } = await connect()
  const code = session.ready().catch((error) => error.code)
  await pass(30_000)
  expect(await Promise.race([code, 'still waiting'])).toBe('unavailable')
})

test('an acknowledged prompt does not stay pending when its session is deleted', async () => {
  const { client, receive } = scriptedClient({ send: async ({ runId }) => ({ runId, seq: 9 }) })
  const session = client.session('s')
  session.subscribe(() => {})
  await session.prompt('x')
  expect(session.getSnapshot().pending).toHaveLength(1)
  receive({ type: 'reset', reason: 'deleted', after: -1, hasMore: false })
  expect(session.getSnapshot().pending).toEqual([])
})
