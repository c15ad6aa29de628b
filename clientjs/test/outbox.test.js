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
