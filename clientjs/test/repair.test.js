import { once } from 'node:events'
import { createClient, socketLink } from '@holdfast/client'
import { tabsLink } from '@holdfast/client/tabs'
import fc from 'fast-check'
import { afterAll, beforeAll, expect, onTestFinished, test, vi } from 'vitest'
import WebSocket, { WebSocketServer } from 'ws'
import { createLocks } from './support/locks.js'
import { startServer } from './support/server.js'
import { ended, fold, textsOf, tokensOf, upTo, viewOf, watch } from './support/views.js'

vi.stubGlobal('navigator', { locks: createLocks() })
const seed = Number(process.env.SEED ?? Date.now() % 1e6)
let server

beforeAll(async () => {
  server = await startServer()
})
afterAll(() => server.stop())

/** A WebSocket proxy that drops, repeats and reorders `events` frames, and drops the run's last one. */
async function startMangler() {
  const fates = fc.sample(fc.constantFrom('drop', 'repeat', 'hold', 'pass', 'pass', 'pass'), {
    seed,
    numRuns: 997,
  })
  const tally = { sockets: 0, frames: 0, endings: 0 }
  const proxy = new WebSocketServer({ host: '127.0.0.1', port: 0 })
  proxy.on('connection', (near) => {
    tally.sockets++
    const far = new WebSocket(`ws://127.0.0.1:${server.port}/ws`)
    let held
    near.on('message', (data) => far.send(`${data}`))
    // Only a pong tells of a lost last frame. A client that pinged this often would give up on a slow machine.
    const pings = setInterval(() => far.readyState === far.OPEN && far.send('{"type":"ping"}'), 700)
    near.on('close', () => {
      clearInterval(pings)
      far.close()
    })
    far.on('message', (data) => {
      const text = `${data}`
      if (JSON.parse(text).type !== 'events') return near.send(text)
      const fate = text.includes('run.completed') && !tally.endings++ ? 'drop' : fates[tally.frames++ % 997]
      tally[fate] = (tally[fate] ?? 0) + 1
      if (fate === 'hold') held = text
      if (fate === 'hold' || fate === 'drop') return
      for (const copy of [text, fate === 'repeat' && text, held]) if (copy) near.send(copy)
      held = undefined
    })
  })
  await once(proxy, 'listening')
  onTestFinished(() => proxy.close())
  // Only the socket takes the bad road.
  class Mangled extends WebSocket {
    constructor(_, protocol) {
      super(`ws://127.0.0.1:${proxy.address().port}`, protocol)
    }
  }
  return { tally, Mangled }
}

function open(sessionId, options, sessionOptions) {
  const client = createClient({ url: server.url, WebSocket, ...options })
  onTestFinished(client.close)
  const session = client.session(sessionId, sessionOptions)
  return { session, until: watch(session) }
}

test.each([
  ['one client', socketLink, 1],
  ['three tabs', tabsLink(), 3],
])(
  `%s behind a proxy that mangles frames reach the right view on one socket (SEED=${seed})`,
  async (_, link, count) => {
    const { tally, Mangled } = await startMangler()
    const id = `mangled${count}`
    const options = { link, WebSocket: Mangled, heartbeatMs: 60_000 }
    const readers = [open(id, options)]
    const { runId } = await readers[0].session.prompt('/stream 1200 300')
    while (readers.length < count) {
      await readers.at(-1).until((now) => now.nodes[1]?.text)
      readers.push(open(id, options))
    }
    for (const { until } of readers) {
      const done = await until(ended(runId))
      expect(tokensOf(done.nodes[1].text)).toEqual(upTo(1200))
      expect(viewOf(done)).toEqual(viewOf(fold(await server.log(id))))
    }
    expect(tally.sockets).toBe(1)
    expect(tally.endings).toBeGreaterThan(1)
  },
)

test('on the real server too, a window with all its pages is the full replay', async () => {
  const moves = fc.array(
    fc.tuple(fc.constantFrom('queue', 'queue', 'steer', 'interrupt', 'cancel', 'edit'), fc.nat()),
    {
      minLength: 6,
      maxLength: 25,
      size: 'max',
    },
  )
  let sessions = 0
  const property = fc.asyncProperty(moves, fc.integer({ min: 1, max: 3 }), async (script, window) => {
    const id = `paged${sessions++}`
    const { session, until } = open(id)
    for (const [move, n] of script) {
      const { nodes, queued } = session.getSnapshot()
      const text = n % 4 ? `/stream ${(n % 50) + 1} 0` : '/stream 100000 1'
      if (move === 'cancel') await session.cancel(queued[n % 3]?.runId)
      else if (move !== 'edit') await session.prompt(text, { ifBusy: move })
      else
        await session
          .prompt(text, { replaces: nodes[n % nodes.length]?.runId })
          // The view may be behind a queued prompt that has just started.
          .catch((e) => expect(['busy', 'conflict']).toContain(e.code))
    }
    // Some prompts stay queued behind a run that outlasts the test.
    await session.prompt('/approve', { ifBusy: 'interrupt' })
    await session.prompt('still queued')
    const live = await until(
      (now) => now.run.status === 'waiting' && now.queued.at(-1)?.text === 'still queued',
    )
    const late = open(id, {}, { window }).session
    await late.ready()
    while (late.getSnapshot().hasMore) await late.loadOlder()
    expect(viewOf(late.getSnapshot())).toEqual(viewOf(fold(await server.log(id))))
    expect(viewOf(late.getSnapshot())).toEqual(viewOf(live))
  })
  await fc.assert(property, { numRuns: 8, endOnFailure: true })
})

test('history pages through a run that is larger than a frame', async () => {
  const { session, until } = open('large')
  for (const text of ['/stream 40000 0', '/stream 1 0'])
    await until(ended((await session.prompt(text)).runId))
  const late = open('large', {}, { window: 1 }).session
  expect((await late.ready()).nodes).toHaveLength(2)
  await late.loadOlder()
  expect(viewOf(late.getSnapshot())).toEqual(viewOf(session.getSnapshot()))
})

test('behind retention, an old snapshot starts afresh and a window has nothing more to load', async () => {
  const own = await startServer()
  onTestFinished(own.stop)
  const { session, until } = open('s', { url: own.url })
  const snapshot = await until(ended((await session.prompt('/stream 1 0')).runId))
  await session.prompt('/stream 2 0')
  await session.prompt('/approve')
  await until((now) => now.run.status === 'waiting')
  const windowed = open('s', { url: own.url }, { window: 1 })
  expect((await windowed.session.ready()).hasMore).toBe(true)
  await own.kill()
  await own.start(['--retention', '1s'])
  await expect.poll(async () => textsOf(fold(await own.log('s')))).toEqual(['/approve'])
  await windowed.until((now) => now.connection === 'open')
  await windowed.session.loadOlder()
  const kept = { ...viewOf(fold(await own.log('s'))), hasMore: false }
  expect(windowed.session.getSnapshot()).toMatchObject(kept)
  expect(await open('s', { url: own.url }, { snapshot }).session.ready()).toMatchObject(kept)
})
