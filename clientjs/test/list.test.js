// The live list: against the real server on each link, and on a scripted one for the races.
import { createClient, createSessionList, createSessions, socketLink } from '@holdfast/client'
import { sseLink } from '@holdfast/client/sse'
import { tabsLink } from '@holdfast/client/tabs'
import { afterAll, beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest'
import WebSocket from 'ws'
import { createLocks } from './support/locks.js'
import { startProxy } from './support/proxy.js'
import { sign, startServer, withLogin } from './support/server.js'

vi.stubGlobal('navigator', { locks: createLocks() })

const links = { WebSocket: socketLink, SSE: sseLink, tabs: tabsLink(), 'tabs over SSE': tabsLink(sseLink) }
const patience = { timeout: 20_000 }
const idsOf = (list) => list.getSnapshot().sessions.map((row) => row.sessionId)
let server
let users = 0

beforeAll(async () => {
  server = await startServer({ env: withLogin })
})
afterAll(() => server.stop())

describe.concurrent.each(Object.keys(links))('over %s', (name) => {
  const it = (title, body) =>
    test(title, async ({ expect, onTestFinished }) => {
      const net = await startProxy(server)
      const sub = `user ${users++}`
      const token = sign(sub)
      onTestFinished(() => net.close())
      const connect = (options) => {
        const client = createClient({ url: net.url, token, link: links[name], WebSocket, ...options })
        onTestFinished(client.close)
        return client
      }
      const open = (client, options) => {
        const list = createSessionList(client, options)
        onTestFinished(list.subscribe(() => {}))
        return list
      }
      const shows = (list, ids) =>
        expect.poll(() => list.getSnapshot().ready && idsOf(list), patience).toEqual(ids)
      const api = createSessions({ url: server.url, token })
      await body({ expect, sub, token, api, connect, open, shows })
    })

  it('a list of one session follows it from before it exists, whatever is newer', async (t) => {
    const early = t.open(t.connect(), { sessionId: 'old' })
    await t.shows(early, [])
    for (const id of ['old', 'new']) await t.api.create(id)
    const late = t.open(t.connect(), { sessionId: 'old', limit: 1 })
    await t.shows(late, ['old'])
    for (const id of ['new', 'old']) await t.api.rename(id, 'renamed')
    for (const list of [early, late])
      await t.expect
        .poll(() => list.getSnapshot().sessions)
        .toMatchObject([{ sessionId: 'old', title: 'renamed' }])
    await t.api.delete('old')
    await t.shows(late, [])
  })

  it('lists with filters follow prompts, edits and deletes, and get no event', async (t) => {
    const { expect, api, open, shows } = t
    await api.create('a', { title: 'First' })
    const events = []
    const client = t.connect({ onEvent: (event) => events.push(event) })
    const all = open(client)
    await shows(all, ['a'])
    const waiting = open(client, { status: 'waiting' })
    const unarchived = open(t.connect(), { metadata: { archived: '', constructor: '' } })
    await shows(unarchived, ['a'])

    await server.call('b/prompt', { text: '/approve', runId: 'r' }, t.token)
    await Promise.all([shows(all, ['b', 'a']), shows(waiting, ['b']), shows(unarchived, ['b', 'a'])])
    await api.update('a', { metadata: { archived: 'yes' } })
    await server.call('b/cancel', {}, t.token)
    await Promise.all([shows(waiting, []), shows(unarchived, ['b'])])
    await expect
      .poll(() => all.getSnapshot().sessions[0].lastRun)
      .toEqual({ runId: 'r', outcome: 'cancelled' })
    await expect.poll(() => all.getSnapshot().sessions).toEqual((await api.list()).sessions)
    await api.delete('b')
    await Promise.all([shows(all, ['a']), shows(unarchived, [])])
    expect(events).toEqual([])
  })

  it('a list has what changed while it was away, and nothing of the last user', async (t) => {
    const { api, shows } = t
    for (const id of ['a', 'b', 'c']) await api.create(id)
    let token = Promise.resolve(t.token)
    const client = t.connect({ token: () => token })
    const list = t.open(client, { limit: 2 })
    await shows(list, ['c', 'b'])
    list.loadMore()
    await shows(list, ['c', 'b', 'a'])

    token = api.delete('b').then(() => new Promise((resolve) => setTimeout(resolve, 500, t.token)))
    client.reconnect()
    await shows(list, ['c', 'a'])
    token = sign(`${t.sub} again`)
    client.reconnect()
    await shows(list, [])
  })

  it('an admin follows the space that it names, and erases it', async (t) => {
    const { expect, api, shows } = t
    const space = `user:${t.sub}`
    const token = sign('root', { holdfast: { access: 'admin' } })
    const client = t.connect({ token, space })
    const list = t.open(client)
    await shows(list, [])
    await client.session('a').prompt('/approve')
    await shows(list, ['a'])
    expect(await api.get('a')).not.toHaveProperty('threadIds')
    const admin = createSessions({ url: server.url, token, space })
    expect((await admin.listAll({ space })).sessions).toMatchObject([{ space, sessionId: 'a' }])
    await admin.eraseSpace(space)
    await shows(list, [])
  })
})

describe('on a scripted link', () => {
  const row = (sessionId, updatedAt, title = '') => ({ sessionId, updatedAt, title, metadata: {} })

  function setUp(options) {
    const requests = []
    let sink
    const link = (host) => ({
      connect: () => host.onState({ connection: 'open', user: '' }),
      attach(_, attached) {
        sink = attached
        return { detach() {} }
      },
    })
    const fetch = (url) => new Promise((resolve) => requests.push({ url, resolve }))
    const list = createSessionList(createClient({ url: 'http://127.0.0.1', link, fetch }), options)
    onTestFinished(list.subscribe(() => {}))
    sink.receive({ type: 'ack' })
    async function answer(body, status = 200) {
      await expect.poll(() => requests.length, patience).toBe(1)
      const { url, resolve } = requests.shift()
      resolve(Response.json(body, { status }))
      return new URL(url).searchParams
    }
    const change = (sessionId, changed) => sink.receive({ type: 'session', sessionId, row: changed })
    return {
      list,
      sink,
      answer,
      change,
      shows: (ids) => expect.poll(() => idsOf(list), patience).toEqual(ids),
    }
  }

  test('a page that was read before a change does not undo it', async () => {
    const { list, answer, change, shows } = setUp()
    change('a', row('a', 1, 'new'))
    change('b', undefined)
    await answer({ sessions: [row('b', 2), row('a', 1, 'old')] })
    await shows(['a'])
    expect(list.getSnapshot().sessions[0].title).toBe('new')
  })

  test('a short page is followed, and a row beyond the pages waits for its own', async () => {
    const { answer, change, shows } = setUp({ limit: 2, metadata: { archived: '' } })
    await answer({ sessions: [], next: 'one' })
    const query = await answer({ sessions: [row('c', 30), row('b', 20)], next: 'two' })
    expect(Object.fromEntries(query)).toEqual({ limit: '2', cursor: 'one', 'metadata.archived': '' })
    await shows(['c', 'b'])
    change('a', row('a', 10))
    change('d', row('d', 40))
    await shows(['d', 'c', 'b'])
  })

  test('after a relist the rows stay until the list has been read again, also through a failure', async () => {
    const { list, sink, answer, shows } = setUp()
    await answer({ sessions: [row('a', 1)] })
    await shows(['a'])
    sink.receive({ type: 'relist' })
    await answer({ type: 'error', code: 'unavailable', message: 'away', retry: true }, 503)
    await expect.poll(() => list.getSnapshot().error?.code, { ...patience, interval: 5 }).toBe('unavailable')
    expect(idsOf(list)).toEqual(['a'])
    await answer({ sessions: [row('b', 2)] })
    await shows(['b'])
    expect(list.getSnapshot().error).toBeUndefined()
  })
})
