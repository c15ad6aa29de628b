import { readFileSync } from 'node:fs'
import { createProjection, describeRetry } from '@holdfast/client'
import fc from 'fast-check'
import { expect, test } from 'vitest'
import { scriptedClient } from './support/fakes.js'
import { compact, logs, numbered } from './support/logs.js'
import { fold, viewOf } from './support/views.js'

const vectors = JSON.parse(
  readFileSync(new URL('../../protocol/vectors/events.json', import.meta.url), 'utf8'),
)
const valid = vectors.filter((vector) => !vector.invalid).map((vector) => vector.event)
const through = (seq) => fold(valid.filter((event) => event.seq <= seq))

test('the vectors fold to the documented view', () => {
  expect(through(9)).toMatchObject({
    run: { runId: 'r1', status: 'waiting', usage: { inputTokens: 3, outputTokens: 0 } },
    queued: [{ runId: 'r2', text: 'next' }],
    nodes: [
      { kind: 'message.user', text: 'a\0b\u2028<script>😀', by: 'local' },
      { kind: 'message.assistant', text: 'Hi', reasoning: 'Hm', status: 'completed' },
      { kind: 'tool-call', name: 'write_file', args: { path: 'a.txt' }, status: 'waiting' },
      { kind: 'approval', approvalId: 'a9', callId: 'c8', status: 'waiting' },
    ],
  })
  expect(through(10).run.status).toBe('running')
  expect(through(10).nodes[2].status).toBe('running')
  const done = through(18)
  expect(done.run).toMatchObject({ runId: 'r1', status: 'completed', attempt: 2, finishReason: 'length' })
  expect(done.queued).toEqual([])
  expect(done.nodes.slice(2)).toMatchObject([
    { status: 'completed', output: 'ok', truncated: true },
    { status: 'approved', by: 'local', value: {} },
    { kind: 'plan', status: 'completed', steps: [{ text: 'Look' }] },
    { kind: 'subagent', name: 'researcher', status: 'completed' },
    { kind: 'custom', name: 'chart', value: [1, 2] },
    { kind: 'notice', finishReason: 'length' },
  ])
  expect(through(25)).toMatchObject({
    lastSeq: 25,
    run: { runId: 'r3', status: 'failed', code: 'agent_error' },
    nodes: [{ text: 'again' }, { kind: 'notice', status: 'failed', message: 'no' }],
  })
})

test('a custom node is updated in place, and a retracted message goes with its sources', () => {
  const ofRun = (seq) => through(seq).nodes.filter((node) => node.runId === 'r6')
  const call = { kind: 'tool-call', part: { dynamic: true }, resultPart: { providerExecuted: true } }
  expect(ofRun(40)).toMatchObject([
    { text: 'go' },
    { kind: 'custom', customId: '1', value: 'working' },
    { kind: 'message.assistant', metadata: { model: 'm' }, marks: [{ seq: 36, text: 0 }] },
    { kind: 'source', url: 'https://example.com/', title: 'Example' },
    call,
  ])
  expect(ofRun(42)).toMatchObject([{ text: 'go' }, { id: ofRun(40)[1].id, seq: 34, value: 'idle' }, call])
})

test('a refusal with no text has a notice, a failure has its reason, and usage has its parts', () => {
  expect(through(29).nodes.at(-1)).toMatchObject({ kind: 'notice', finishReason: 'content_filter' })
  expect(through(31).nodes.at(-1)).toMatchObject({ kind: 'notice', reason: 'model_not_found' })
  const twice = fold([{ ...valid.find((event) => event.seq === 28), seq: 29 }], through(28))
  expect(twice.run.usage).toEqual({
    inputTokens: 180,
    outputTokens: 18,
    cachedTokens: 120,
    cacheWriteTokens: 40,
    reasoningTokens: 14,
  })
})

test.for([
  ['run.queued', { runId: 'other', text: 'next' }, true],
  ['run.cancelled', { runId: 'other' }, true],
  ['run.usage', { runId: 'r', inputTokens: 1, outputTokens: 0 }, true],
  ['message.assistant.completed', { messageId: 'm', status: 'superseded' }, true],
  ['message.assistant.started', { runId: 'r', messageId: 'n' }, false],
  ['message.reasoning.delta', { messageId: 'm', text: 'Hm' }, false],
  ['tool.call', { runId: 'r', callId: 'c' }, false],
  ['run.recovered', { runId: 'r', attempt: 2 }, false],
  ['run.completed', { runId: 'r' }, false],
  ['run.cancelled', { runId: 'r' }, false],
  ['run.failed', { runId: 'r', code: 'x', message: 'no' }, false],
])('a wait that is followed by %s %j goes on: %s', ([type, data, lasts]) => {
  const wait = { runId: 'r', attempt: 3, code: 'upstream_timeout', retryAt: 5000 }
  const log = numbered([
    ['run.started', { runId: 'r' }],
    ['message.assistant.started', { runId: 'r', messageId: 'm' }],
    ['run.retrying', wait],
    [type, data],
  ])
  expect(fold(log.slice(0, 3)).run).toEqual({ runId: 'r', status: 'running', retrying: wait })
  expect(fold(log).run.retrying).toEqual(lasts ? wait : undefined)
})

test.each(vectors.filter((vector) => vector.invalid))(
  'an event with $name adds nothing to a view',
  ({ event }) => {
    const before = through(18)
    expect(fold([event], { ...before, lastSeq: 24, nodes: before.nodes.slice(2) }).nodes).toEqual(
      before.nodes.slice(2),
    )
  },
)

test('a repeat is dropped, and a hole or a range that overlaps is a gap', () => {
  const projection = createProjection(through(4))
  const before = projection.snapshot()
  expect(projection.apply(valid[4])).toBe('duplicate')
  expect(projection.apply(valid[6])).toBe('gap')
  expect(projection.apply({ ...valid[5], from: 4 })).toBe('gap')
  expect(projection.snapshot()).toBe(before)
})

test('a delta changes its own node, and leaves earlier snapshots as they were', () => {
  const projection = createProjection(through(4))
  const before = projection.snapshot()
  const copy = structuredClone(before)
  projection.apply(valid[5])
  const after = projection.snapshot()
  expect(before).toEqual(copy)
  expect(after.nodes[1].text).toBe('Hi')
  expect(after.nodes[0]).toBe(before.nodes[0])
  expect(after.run).toBe(before.run)
  expect(after.queued).toBe(before.queued)
})

test('wherever a log is cut, a saved view and the tail fold to the same view as the whole', () => {
  fc.assert(
    fc.property(logs, (events) => {
      const whole = fold(events)
      for (let cut = 0; cut <= events.length; cut++) {
        const saved = JSON.parse(JSON.stringify(fold(compact(events.slice(0, cut)), {})))
        expect(fold(compact(events.slice(cut)), saved)).toEqual(whole)
      }
    }),
    { numRuns: 30 },
  )
})

test('a window with all its pages is the full replay, whatever the page size and retention', async () => {
  const sizes = fc.integer({ min: 1, max: 4 })
  await fc.assert(
    fc.asyncProperty(
      logs,
      sizes,
      fc.integer({ min: 1, max: 40 }),
      fc.nat(),
      async (all, window, fit, trim) => {
        const starts = all.filter((event) => event.type === 'run.started').map((event) => event.seq)
        const stillQueued = fold(all).queued.map(
          ({ runId }) => all.find((event) => event.data.runId === runId).seq,
        )
        const cuts = starts.filter((seq) => seq <= Math.min(...stillQueued))
        const first = trim % 2 ? (cuts[trim % cuts.length] ?? 0) : 0
        const cut = Math.max(first, cuts.findLast((seq) => seq <= starts.at(-window)) ?? 0)
        const { client } = scriptedClient({
          resume(sink) {
            sink.receive({ type: 'ack', head: all.length - 1 })
            if (cut) sink.receive({ type: 'reset', after: cut - 1, hasMore: cut > first, reason: 'window' })
            sink.receive({ type: 'events', events: compact(all.slice(cut)) })
          },
          async send({ before, limit }) {
            const from = Math.max(first, before - fit, starts.filter((seq) => seq < before).at(-limit) ?? 0)
            return { events: compact(all.slice(from, before)), hasMore: from > first }
          },
        })
        const session = client.session('s', { window })
        await session.ready()
        while (session.getSnapshot().hasMore) await session.loadOlder()
        expect(viewOf(session.getSnapshot())).toEqual(viewOf(fold(all.slice(first))))
        // An edit's mark goes when retention takes the edit.
        const kept = fold(all).nodes.flatMap((node) => {
          const replaced = node.replaced?.filter((seq) => seq >= first)
          return node.seq >= first ? { ...node, replaced } : []
        })
        expect(session.getSnapshot().nodes).toEqual(kept)
      },
    ),
    { numRuns: 300 },
  )
})

test('a model that is only slow is not said to have failed', () => {
  const wait = { runId: 'r', attempt: 1, code: 'upstream_slow', retryAt: 5000 }
  expect(describeRetry(wait)).toBe('The model is taking a while to answer…')
})
