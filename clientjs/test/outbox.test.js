// What a storage that pages and users share must never cause.
import { createClient } from '@holdfast/client'
import { afterEach, beforeEach, expect, onTestFinished, test, vi } from 'vitest'
import { fakeSockets } from './support/fakes.js'
import { sign } from './support/server.js'
import { createStorage } from './support/views.js'

const pass = () => vi.advanceTimersByTimeAsync(0)
let storage

beforeEach(() => {
  vi.useFakeTimers()
  storage = createStorage()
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
