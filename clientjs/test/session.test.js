// One suite, against the real server, for each link.
import { rmSync } from 'node:fs'
import { createClient, createSessions, socketLink } from '@holdfast/client'
import { sseLink } from '@holdfast/client/sse'
import { tabsLink } from '@holdfast/client/tabs'
import { afterAll, beforeAll, describe, test, vi } from 'vitest'
import WebSocket from 'ws'
import { createLocks } from './support/locks.js'
import { startProxy } from './support/proxy.js'
import { sign, startServer, withLogin } from './support/server.js'
import { createStorage, ended, fold, textsOf, tokensOf, upTo, viewOf, watch } from './support/views.js'

vi.stubGlobal('navigator', { locks: createLocks() })

const links = {
  WebSocket: socketLink,
  SSE: sseLink,
  'a following tab': tabsLink(),
  'tabs over SSE': tabsLink(sseLink),
}
const flags = ['--max-prompt-bytes', '20000', '--max-context-bytes', '1000']
flags.push('--max-frame-bytes', '200000')
let shared
let users = 0

beforeAll(async () => {
  shared = await startServer({ args: flags, env: withLogin })
})
afterAll(() => shared.stop())

describe.concurrent.each(Object.keys(links))('over %s', (name) => {
  /** Gives a test its own user, network and session. An `impatient` link drops on a slow machine, so few use one. */
  const it = (title, body, { impatient, ownServer = impatient } = {}) =>
    test(title, async ({ expect, onTestFinished }) => {
      const args = impatient ? [...flags, '--heartbeat', '1s'] : flags
      const server = ownServer ? await startServer({ args, env: withLogin }) : shared
      const net = await startProxy(server)
      const sub = `user ${users++}`
      const token = sign(sub)
      const clients = []
      onTestFinished(async () => {
        for (const client of clients) client.close()
        net.close()
        if (ownServer) await server.stop()
      })
      const open = (options, sessionOptions) => {
        const client = createClient({
          url: net.url,
          token,
          link: links[name],
          WebSocket,
          heartbeatMs: impatient ? 2000 : undefined,
          ...options,
        })
        clients.push(client)
        const session = client.session('s', sessionOptions)
        return { client, session, until: watch(session) }
      }
      if (name === 'a following tab') await open().session.ready()
      const log = () => server.log('s', token)
      const prompt = (text, runId) => server.call('s/prompt', { text, runId }, token)
      const matchesLog = async (snapshot) => expect(viewOf(snapshot)).toEqual(viewOf(fold(await log())))
      await body({ expect, server, net, sub, token, open, log, prompt, matchesLog })
    })

  it('a prompt shows at once, and its run folds to the same view as the log', async ({
    expect,
    open,
    matchesLog,
  }) => {
    const { session, until } = open()
    const text = 'a\0b\u2028<script>😀\r\n'
    const shown = new Set()
    const acked = session.prompt(text)
    session.subscribe((now) => shown.add(now.pending.length + textsOf(now).length))
    expect(session.getSnapshot().pending).toMatchObject([{ text }])
    const done = await until(ended((await acked).runId))
    expect(done).toMatchObject({ lastSeq: 8, pending: [], synced: true, connection: 'open', error: null })
    expect(done.nodes).toMatchObject([
      { text },
      { status: 'completed' },
      { name: 'read_file', status: 'completed' },
    ])
    expect([...shown]).toEqual([1])
    await matchesLog(done)
  })

  it('a client that left mid-run gets exactly the rest', async ({ expect, open, log }) => {
    const events = []
    const first = open({ onEvent: (event) => events.push(event) })
    const { runId } = await first.session.prompt('hello')
    await first.until((now) => now.lastSeq >= 3)
    first.client.close()
    await expect.poll(async () => (await log()).length).toBe(9)
    const seqs = []
    const snapshot = JSON.parse(JSON.stringify(fold(events.slice(0, 4))))
    const done = await open({ onEvent: ({ seq }) => seqs.push(seq) }, { snapshot }).until(ended(runId))
    expect(seqs).toEqual([4, 5, 6, 7, 8])
    expect(viewOf(done)).toEqual(viewOf(fold(await log())))
  })

  it('cuts in a fast stream lose and repeat nothing', async ({ expect, open, net, matchesLog }) => {
    const { session, until } = open()
    const { runId } = await session.prompt('/stream 100000 500')
    // Only new events prove that there is a connection to cut: over SSE, a link is open before its streams are.
    const flows = ({ lastSeq }) => until((now) => now.connection === 'open' && now.lastSeq > lastSeq + 30)
    for (const _ of upTo(2)) {
      await flows(session.getSnapshot())
      net.cut()
      await until((now) => now.connection !== 'open')
    }
    await flows(session.getSnapshot())
    await session.cancel()
    const done = await until(ended(runId))
    const tokens = tokensOf(done.nodes[1].text)
    expect(tokens).toEqual(upTo(tokens.length))
    await matchesLog(done)
  })

  it(
    'a silent link is noticed, and a prompt whose ack it swallowed runs once',
    async ({ expect, open, net, log }) => {
      const { session, until } = open()
      await session.ready()
      await session.cancel('warms-up-a-connection')
      net.deafen()
      const { runId } = await session.prompt('/stream 3 0')
      await until(ended(runId))
      expect((await log()).filter((event) => event.type === 'run.started')).toHaveLength(1)
    },
    { impatient: true },
  )

  it('prompts sent offline survive a reload, in order, but for one that was withdrawn', async (t) => {
    const { expect } = t
    const storage = createStorage()
    const first = t.open({ storage })
    await first.session.ready()
    t.net.setOffline(true)
    await first.until((now) => now.error?.code === 'unavailable')
    const sent = upTo(3).map((n) =>
      first.session.prompt(`/stream ${n + 1} 0`, { runId: `r${n}` }).catch((e) => e.code),
    )
    first.session.cancel('r1').catch(() => {})
    first.client.close()
    expect(await Promise.all(sent)).toEqual(['closed', 'cancelled', 'closed'])
    const second = t.open({ storage })
    await second.until((now) => now.pending.length === 2)
    t.net.setOffline(false)
    expect(textsOf(await second.until(ended('r2')))).toEqual(['/stream 1 0', '/stream 3 0'])
    await expect.poll(() => storage.length).toBe(0)
  })

  it('cancel and prompt back to back stop the old run only', async ({ expect, open, prompt, matchesLog }) => {
    await prompt('/stream 100000 50', 'old')
    const { session, until } = open()
    await until((now) => now.nodes[1]?.text)
    const [cancelled, { runId }] = await Promise.all([session.cancel(), session.prompt('/stream 5 0')])
    expect(cancelled).toMatchObject({ runId: 'old', cancelled: true })
    const done = await until(ended(runId))
    expect(done.nodes.map((node) => node.status).join()).toBe(
      'completed,cancelled,cancelled,completed,completed',
    )
    expect(await session.cancel()).toEqual({ cancelled: false })
    await matchesLog(done)
  })

  it('cancel finds the active run before the view has loaded', async ({ expect, open, prompt }) => {
    await prompt('/approve', 'old')
    expect(await open().session.cancel()).toMatchObject({ runId: 'old', cancelled: true })
  })

  it('of two answers to an approval the first stands, and the queue goes on', async ({ expect, open }) => {
    const [one, two] = [open(), open()]
    await one.session.prompt('/approve')
    const { runId } = await one.session.prompt('/stream 1 0')
    const waiting = await two.until((now) => now.run?.status === 'waiting' && now.queued.length === 1)
    const { approvalId } = waiting.nodes.at(-1)
    await expect(one.session.prompt('no', { ifBusy: 'reject' })).rejects.toMatchObject({ code: 'busy' })
    expect(await two.session.approve(approvalId, false, { reason: 'later' })).toMatchObject({
      outcome: 'denied',
    })
    expect(await one.session.approve(approvalId, true)).toMatchObject({ outcome: 'denied' })
    const views = await Promise.all([one.until(ended(runId)), two.until(ended(runId))])
    expect(viewOf(views[0])).toEqual(viewOf(views[1]))
    expect(views[0].nodes.slice(2, 4)).toMatchObject([
      { status: 'denied' },
      { status: 'denied', reason: 'later' },
    ])
  })

  it('it opens with a window and pages back, past a replaced run', async ({ expect, open, matchesLog }) => {
    const writer = open()
    for (const n of upTo(7)) {
      await writer.session.prompt(`/stream ${n + 1} 0`, {
        runId: `r${n}`,
        replaces: n === 6 ? 'r3' : undefined,
      })
      await writer.until(ended(`r${n}`))
    }
    const { session } = open({}, { window: 2 })
    const first = await session.ready()
    expect([textsOf(first), first.hasMore]).toEqual([['/stream 7 0'], true])
    await session.loadOlder()
    expect(textsOf(session.getSnapshot())).toEqual(['/stream 2 0', '/stream 3 0', '/stream 7 0'])
    expect(session.getSnapshot().nodes.at(-1)).toBe(first.nodes.at(-1))
    await session.loadOlder()
    expect(session.getSnapshot().hasMore).toBe(false)
    await matchesLog(session.getSnapshot())
    await matchesLog(writer.session.getSnapshot())
  })

  it('an edit from a page that has not seen later runs is a conflict, also from the outbox', async (t) => {
    const { expect } = t
    const storage = createStorage()
    const first = t.open({ storage })
    await first.until(ended((await first.session.prompt('/stream 1 0', { runId: 'r1' })).runId))
    t.net.setOffline(true)
    await first.until((now) => now.error?.code === 'unavailable')
    await t.prompt('/stream 2 0', 'r2')
    first.session.prompt('stale', { replaces: 'r1', ifBusy: 'interrupt' }).catch(() => {})
    first.client.close()
    t.net.setOffline(false)
    const { session, until } = t.open({ storage })
    await until((now) => now.error?.code === 'conflict')
    expect(textsOf(await until(ended('r2')))).toEqual(['/stream 1 0', '/stream 2 0'])
    const { runId } = await session.prompt('/stream 3 0', { replaces: 'r1' })
    expect(textsOf(await until(ended(runId)))).toEqual(['/stream 3 0'])
  })

  it('an edit is no conflict while its own prompt is queued and not in the view yet', async (t) => {
    let held
    const link = (host) => {
      const real = links[name](host)
      const attach = (id, sink) =>
        real.attach(id, { ...sink, receive: (frame) => (held ? held.push(frame) : sink.receive(frame)) })
      return { ...real, attach }
    }
    const { session, until } = t.open({ link })
    await session.prompt('/approve', { runId: 'r1' })
    await until((now) => now.run?.status === 'waiting')
    held = []
    t.expect(await session.prompt('next')).toMatchObject({ queued: true })
    t.expect(session.getSnapshot().queued).toEqual([])
    const edit = await session.prompt('/approve', { replaces: 'r1', ifBusy: 'interrupt' })
    t.expect(edit).not.toHaveProperty('queued')
  })

  it('a program that does not follow the log can replace its own runs, but no later ones', async (t) => {
    const session = t.open().client.session('unfollowed')
    const replace = (runId, replaces) => session.prompt('/approve', { runId, replaces, ifBusy: 'interrupt' })
    await replace('r1')
    await replace('r2')
    await replace('r3', 'r1')
    await t.server.call('unfollowed/prompt', { text: 'x', ifBusy: 'interrupt' }, t.token)
    await t.expect(replace('r4', 'r3')).rejects.toMatchObject({ code: 'conflict' })
  })

  it('a refusal for good rejects once, and the next prompt runs', async ({ expect, open }) => {
    const storage = createStorage()
    const { client, session, until } = open({ storage })
    const deep = upTo(200).reduce((inner) => [inner], [])
    await expect(session.prompt('x'.repeat(30_000))).rejects.toMatchObject({ code: 'too_large' })
    await expect(session.prompt('é'.repeat(120_000))).rejects.toMatchObject({ code: 'too_large' })
    await expect(session.prompt('x', { context: deep })).rejects.toMatchObject({ retry: false })
    await expect(session.prompt('x', { ifbusy: 'queue' })).rejects.toThrow(/ifbusy/)
    await expect(session.prompt('x', { runId: '\ud83d' })).rejects.toThrow(/runId/)
    await expect(session.prompt(undefined)).rejects.toThrow(/text/)
    await expect(session.approve('nothing', true)).rejects.toMatchObject({ code: 'not_found' })
    await expect(client.session('..').ready()).rejects.toThrow(/sessionId/)
    expect([session.getSnapshot().pending, storage.length]).toEqual([[], 0])
    expect(textsOf(await until(ended((await session.prompt('/stream 1 0')).runId)))).toEqual(['/stream 1 0'])
  })

  it('a session is listed, renamed and deleted, and its readers start afresh', async (t) => {
    const { expect } = t
    const { session, until } = t.open()
    const fetch = vi.fn(globalThis.fetch)
    const sessions = createSessions({
      fetch,
      url: t.net.url,
      token: ({ refresh }) => (refresh ? t.token : 'stale'),
    })
    const { epoch } = await until(ended((await session.prompt('/stream 2 0')).runId))
    await createSessions({ url: t.server.url, token: t.token }).create('other')
    await sessions.rename('s', 'A title')
    expect(fetch).toHaveBeenCalledTimes(2)
    const page = await sessions.list({ limit: 1 })
    const rest = await sessions.list({ cursor: page.next })
    expect([...page.sessions, ...rest.sessions].map((row) => row.sessionId).sort()).toEqual(['other', 's'])
    expect(await sessions.get('s')).toMatchObject({ title: 'A title', status: 'idle' })
    await sessions.delete('s')
    expect(await until((now) => now.epoch > epoch)).toMatchObject({ nodes: [], lastSeq: -1, synced: true })
    await expect(sessions.get('s')).rejects.toMatchObject({ code: 'not_found' })
    await t.matchesLog(await until(ended((await session.prompt('/stream 1 0')).runId)))
  })

  it(
    'a token that expires mid-run is replaced',
    async ({ expect, open, sub }) => {
      const tokens = []
      const token = () => tokens[tokens.push(sign(sub, { seconds: 2 })) - 1]
      const { session, until } = open({ token })
      const done = await until(ended((await session.prompt('/stream 90 20')).runId))
      expect(tokensOf(done.nodes[1].text)).toEqual(upTo(90))
      if (name !== 'a following tab') expect(new Set(tokens).size).toBeGreaterThan(1)
    },
    { impatient: true },
  )

  it('a refused or missing token, and a bad URL, show as errors', async ({ expect, open, sub }) => {
    const cases = [
      [{ token: sign(sub, { key: 'another key' }) }, 'unauthorized'],
      [{ token: undefined }, 'unauthorized'],
      [{ url: 'localhost:8080' }, 'bad_options'],
    ]
    for (const [options, code] of cases) {
      const { session, until } = open(options)
      await expect(session.prompt('x')).rejects.toMatchObject({ code })
      expect(await until((now) => now.error)).toMatchObject({ connection: 'closed', error: { code } })
    }
    const elsewhere = open({ token: sign(sub, { holdfast: { sessions: ['other'] } }) })
    expect((await elsewhere.until((now) => now.error)).error.retry).toBe(false)
  })

  it('nothing crosses to the next user', async ({ expect, open, net, server, token, sub, log }) => {
    const storage = createStorage()
    let current = token
    const { session, until } = open({ token: () => current, storage })
    await until(ended((await session.prompt('/stream 1 0')).runId))
    net.setOffline(true)
    await until((now) => now.connection !== 'open')
    const secret = session.prompt('a secret').catch((error) => error.code)
    current = sign(`${sub}'s successor`)
    net.setOffline(false)
    expect(await secret).toBe('user_changed')
    expect(await until((now) => now.synced)).toMatchObject({ nodes: [], pending: [] })
    expect((await open({ token: current, storage }).session.ready()).pending).toEqual([])
    expect([await server.log('s', current), textsOf(fold(await log()))]).toEqual([[], ['/stream 1 0']])
    await open({ storage }).until((now) => textsOf(now).includes('a secret'))
  })

  it('after a logout nothing of that user shows, and the next one can prompt at once', async (t) => {
    const storage = createStorage()
    let current = t.token
    const { client, session, until } = t.open({ token: () => current, storage })
    await until(ended((await session.prompt('/stream 1 0')).runId))
    t.net.setOffline(true)
    await until((now) => now.connection !== 'open')
    session.prompt('a secret').catch(() => {})
    client.close()
    t.expect(session.getSnapshot()).toMatchObject({ nodes: [], pending: [] })
    t.net.setOffline(false)
    current = sign(`${t.sub}'s successor`)
    client.reconnect()
    const acked = session.prompt('/stream 2 0')
    t.expect(session.getSnapshot()).toMatchObject({ nodes: [], pending: [{ text: '/stream 2 0' }] })
    t.expect(textsOf(await until(ended((await acked).runId)))).toEqual(['/stream 2 0'])
  })

  it(
    'a killed server goes on with the answer, and a replaced store resets the view',
    async ({ expect, open, server, net, token, prompt, log, matchesLog }) => {
      const { session, until } = open()
      const { runId } = await session.prompt('/stream 100000 20')
      await until((now) => now.nodes[1]?.text)
      await server.kill()
      await server.start()
      await until((now) => now.nodes[2]?.text)
      await session.cancel()
      const done = await until(ended(runId))
      expect(done.nodes.map((node) => node.status).join()).toBe('completed,superseded,cancelled,cancelled')
      await matchesLog(done)

      net.setOffline(true)
      await server.kill()
      rmSync(server.store, { recursive: true })
      await server.start()
      await prompt('/stream 100000 200', 'new')
      await expect.poll(async () => (await log()).length).toBeGreaterThan(done.lastSeq + 1)
      await server.call('s/cancel', {}, token)
      net.setOffline(false)
      await matchesLog(await until(ended('new')))
    },
    { ownServer: true },
  )
})

test('over SSE, a page that wakes notices that its cookie is another user’s', async ({
  expect,
  onTestFinished,
}) => {
  let wake
  vi.stubGlobal('addEventListener', (_, listener) => {
    wake = listener
  })
  let cookie = sign('first at the keyboard')
  const users = []
  const client = createClient({
    url: shared.url,
    fetch: (url, init) => fetch(url, { ...init, headers: { authorization: `Bearer ${cookie}` } }),
    link: (host) =>
      sseLink({
        ...host,
        onState(state) {
          if (state.user) users.push(JSON.parse(state.user)[0])
          host.onState(state)
        },
      }),
  })
  onTestFinished(client.close)
  await client.session('s').ready()
  cookie = sign('second at the keyboard')
  wake()
  await expect.poll(() => users).toEqual(['first at the keyboard', 'second at the keyboard'])
})

test('over SSE, a prompt is not sent with the cookie of another user', async ({ expect, onTestFinished }) => {
  let cookie = sign('the writer')
  const client = createClient({
    url: shared.url,
    fetch: (url, init) => fetch(url, { ...init, headers: { authorization: `Bearer ${cookie}` } }),
    link: sseLink,
  })
  onTestFinished(client.close)
  await client.session('s').ready()
  cookie = sign('the next to log in')
  await expect(client.session('s').prompt('a secret')).rejects.toMatchObject({ code: 'user_changed' })
  expect(await shared.log('s', cookie)).toEqual([])
})

test('the session list names a URL that answers with a page', async ({ expect }) => {
  const sessions = createSessions({ url: shared.url, fetch: async () => new Response('<!doctype html>') })
  await expect(sessions.list()).rejects.toMatchObject({ code: 'unavailable' })
})
