// What a storage that pages and users share must never cause.
import { createClient } from '@holdfast/client'
import { afterEach, beforeEach, expect, onTestFinished, test, vi } from 'vitest'
import { fakeSockets, scriptedClient } from './support/fakes.js'
import { numbered } from './support/logs.js'
import { sign } from './support/server.js'
import { createStorage } from './support/views.js'

const pass = () => vi.advanceTimersByTimeAsync(0)
let storage
/** Does what a browser does after a tab has written to the storage. */
let tellTabs

beforeEach(() => {
  vi.useFakeTimers()
  storage = createStorage()
  const page = new EventTarget()
  for (const name of ['addEventListener', 'removeEventListener']) vi.stubGlobal(name, page[name].bind(page))
  tellTabs = () => page.dispatchEvent(new Event('storage'))
})
afterEach(() => {
  vi.useRealTimers()
  vi.unstubAllGlobals()
})

async function openPage(options) {
  const { sockets, WebSocket } = fakeSockets()
  const client = createClient({ url: 'ws://h/ws', token: sign('ann'), WebSocket, storage, ...options })
  onTestFinished(client.close)
  const session = client.session('s')
  session.subscribe(() => {})
  await pass()
  return { client, session, sockets }
}

test('two gateways on one origin do not share commands', async () => {
  vi.stubGlobal('location', { href: 'https://h/one/' })
  ;(await openPage({ url: './' })).session.prompt('for one').catch(() => {})
  vi.stubGlobal('location', { href: 'https://h/two/' })
  expect((await openPage({ url: './' })).session.getSnapshot().pending).toEqual([])
  expect((await openPage({ url: 'wss://h/one/ws' })).session.getSnapshot().pending).toHaveLength(1)
})

test('a prompt that was rejected with the token does not run on the next page', async () => {
  const { session, sockets } = await openPage()
  const code = session.prompt('x').catch((error) => error.code)
  expect(storage.length).toBe(1)
  sockets[0].greet('required')
  sockets[0].answer('auth', { type: 'error', code: 'unauthorized', message: 'expired', retry: true })
  expect([await code, storage.length]).toEqual(['unauthorized', 0])
})

test('a tab does not send a prompt that its own tab has withdrawn', async () => {
  const one = await openPage()
  one.session.prompt('x', { runId: 'r' }).catch(() => {})
  const two = await openPage()
  expect(two.session.getSnapshot().pending).toHaveLength(1)
  one.session.cancel('r').catch(() => {})
  two.sockets[0].greet()
  await pass()
  expect([two.sockets[0].all('prompt'), two.session.getSnapshot().pending]).toEqual([[], []])
})

test('a tab does not send its prompt once another tab has withdrawn it', async () => {
  const one = await openPage()
  const code = one.session.prompt('x', { runId: 'r' }).catch((error) => error.code)
  const [two, three] = [await openPage(), await openPage()]
  two.session.cancel('r').catch(() => {})
  await openPage()
  for (const { sockets, session } of [three, one]) {
    sockets[0].greet()
    await pass()
    expect([sockets[0].all('prompt'), session.getSnapshot().pending]).toEqual([[], []])
  }
  expect([await code, storage.length]).toEqual(['cancelled', 1]) // the cancel of the tab that is offline
})

test('a tab hears the answer to its prompt, though another tab sent it first', async () => {
  const one = await openPage()
  const acked = one.session.prompt('x', { runId: 'r' })
  for (const { sockets } of [await openPage(), one]) {
    sockets[0].greet()
    await pass()
    sockets[0].answer('prompt', { runId: 'r', seq: 0 })
    await pass()
  }
  expect([(await acked).runId, storage.length]).toEqual(['r', 0])
})

test('another user’s login neither shows nor erases a stored prompt, until it is a week old', async () => {
  ;(await openPage()).session.prompt('from ann').catch(() => {})
  const pendingOf = async (sub) => (await openPage({ token: sign(sub) })).session.getSnapshot().pending
  expect(await pendingOf('bob')).toEqual([])
  expect(await pendingOf('ann')).toMatchObject([{ text: 'from ann' }])
  vi.setSystemTime(Date.now() + 8 * 24 * 3600_000)
  expect(await pendingOf('ann')).toHaveLength(1)
  expect([await pendingOf('bob'), storage.length]).toEqual([[], 0])
})

test('a token that comes late does not bring the last user back', async () => {
  const tokens = []
  const { client, session } = await openPage({ token: () => new Promise((give) => tokens.push(give)) })
  client.reconnect()
  tokens[1](sign('bob'))
  await pass()
  session.prompt('from bob').catch(() => {})
  tokens[0](sign('ann'))
  await pass()
  expect(session.getSnapshot().pending).toMatchObject([{ text: 'from bob' }])
})

test.for([
  ['a JWT', { token: sign('ann') }],
  ['no login', { token: undefined }],
  ['a cookie whose user the page names', { token: undefined, user: { sub: 'ann' } }],
])('with %s, the first render shows what is stored, though the server is down', async ([, options]) => {
  const { session } = await openPage(options)
  for (const sent of [session.prompt('x'), session.approve('a', true), session.cancel('r')])
    sent.catch(() => {})
  const next = createClient({ url: 'ws://h/ws', storage, ...options })
  onTestFinished(next.close)
  expect(next.session('s').getSnapshot()).toMatchObject({
    pending: [{ text: 'x' }],
    answering: [{ approvalId: 'a', approved: true }],
    cancelling: [{ runId: 'r' }],
  })
  expect(next.session('s').getServerSnapshot().pending).toEqual([])
})

test('with a cookie, a stored prompt is neither shown nor sent to anybody but its user', async () => {
  const openAs = async (sub, options) => {
    const page = await openPage({ token: undefined, ...options })
    const early = page.session.getSnapshot().pending.length
    page.sockets[0].say({
      type: 'hello',
      auth: 'accepted',
      sub,
      space: `user:${sub}`,
      limits: { frameBytes: 9999 },
    })
    await pass()
    return [early, page.sockets[0].all('prompt').map(({ text }) => text)]
  }
  await openAs('ann')
  ;(await openPage({ token: undefined })).session.prompt('from nobody knows whom').catch(() => {})
  ;(await openPage({ token: undefined, user: { sub: 'ann' } })).session.prompt('from ann').catch(() => {})
  expect(await openAs('bob')).toEqual([0, []])
  expect(await openAs('bob', { user: { sub: 'ann' } })).toEqual([1, []])
  expect(await openAs('ann')).toEqual([0, ['from ann']])
})

test('a tab shows another’s prompt at once, and sends it when that tab has not', async () => {
  const [one, two] = [await openPage(), await openPage()]
  two.sockets[0].greet()
  await pass()
  one.session.prompt('x').catch(() => {})
  one.client.close()
  tellTabs()
  await pass()
  expect([two.session.getSnapshot().pending.length, two.sockets[0].all('prompt')]).toEqual([1, []])
  await vi.advanceTimersByTimeAsync(2000)
  expect(two.sockets[0].all('prompt')).toMatchObject([{ text: 'x' }])
})

test('a withdrawal shows in each tab while all are offline', async () => {
  const [one, two] = [await openPage(), await openPage()]
  const code = one.session.prompt('x', { runId: 'r' }).catch((error) => error.code)
  tellTabs()
  two.session.cancel('r').catch(() => {})
  tellTabs()
  expect([await code, one.session.getSnapshot().pending]).toEqual(['cancelled', []])
})

test('of two answers that were given offline, the later one shows and is sent', async () => {
  const { session, sockets } = await openPage()
  const outcomes = Promise.all([session.approve('a', true), session.approve('a', false)])
  expect(session.getSnapshot().answering).toMatchObject([{ approved: false }])
  sockets[0].greet()
  await pass()
  sockets[0].answer('approve', { outcome: 'denied' })
  expect(await outcomes).toMatchObject([{ outcome: 'denied' }, { outcome: 'denied' }])
  expect(sockets[0].all('approve')).toMatchObject([{ approved: false }])
})

test('an answer and a cancel show until the view has their events', async () => {
  const log = numbered([
    ['run.started', { runId: 'r' }],
    ['approval.requested', { runId: 'r', approvalId: 'a' }],
    ['approval.resolved', { approvalId: 'a', outcome: 'approved' }],
    ['run.cancelled', { runId: 'r' }],
  ])
  const { client, feed } = scriptedClient({ send: async () => ({}) })
  const session = client.session('s')
  session.subscribe(() => {})
  feed(log.slice(0, 2))
  await Promise.all([session.approve('a', true), session.cancel('r')])
  const counts = [2, 3, 4].map((end) => {
    feed(log.slice(0, end))
    const { answering, cancelling } = session.getSnapshot()
    return `${answering.length} ${cancelling.length}`
  })
  expect(counts).toEqual(['1 1', '0 1', '0 0'])
})

test('a prompt that is withdrawn on its way, and then loses its connection, is cancelled', async () => {
  const { session, sockets } = await openPage()
  sockets[0].greet()
  await pass()
  const code = session.prompt('x', { runId: 'r' }).catch((error) => error.code)
  session.cancel('r').catch(() => {})
  sockets[0].onclose()
  expect(await code).toBe('cancelled')
})

test('each refusal of the last page’s prompts is shown, also in a session that is opened later', async () => {
  const last = await openPage()
  for (const text of ['one', 'two'])
    last.client
      .session('other')
      .prompt(text)
      .catch(() => {})
  last.client.close()
  const { client, sockets } = await openPage()
  sockets[0].greet()
  for (const _ of ['one', 'two']) {
    await pass()
    sockets[0].answer('prompt', { type: 'error', code: 'refused', message: 'Used up.', retry: false })
  }
  await pass()
  const texts = new Set()
  const session = client.session('other')
  session.subscribe(({ error }) => texts.add(error?.command.text))
  await vi.advanceTimersByTimeAsync(100)
  expect([...texts]).toEqual(['one', 'two'])
  session.prompt('three').catch(() => {})
  expect(session.getSnapshot().error).toBe(null)
})
