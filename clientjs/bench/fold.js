// Folds the deltas of one message, with a snapshot after each, here and with the AI SDK.
// Usage: node bench/fold.js [deltas]
import { createProjection } from '@holdfast/client'
import { readUIMessageStream } from 'ai'

const count = Number(process.argv[2] ?? 100_000)
const words = Array.from({ length: count }, (_, index) => `word${index % 97} `)
const expected = words.join('')
const event = (seq, type, data) => ({ sessionId: 's', seq, time: 0, type, data: { messageId: 'm', ...data } })
const events = words.map((text, index) => event(index + 1, 'message.assistant.delta', { text }))
const chunks = [
  { type: 'text-start', id: 'm' },
  ...words.map((delta) => ({ type: 'text-delta', id: 'm', delta })),
]
const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1]

/** Gives the time at the start and after each tenth of the deltas. */
function ours() {
  const projection = createProjection()
  projection.apply(event(0, 'message.assistant.started', { runId: 'r' }))
  const marks = [performance.now()]
  let view
  for (const delta of events) {
    projection.apply(delta)
    view = projection.snapshot()
    if (delta.seq % (count / 10) === 0) marks.push(performance.now())
  }
  if (view.nodes[0].text !== expected) throw new Error('the projection lost text')
  return marks
}

async function theirs() {
  let next = 0
  // Pulled one at a time, as from a network: a stream with a long queue is slow to read in Node.
  const stream = new ReadableStream({
    pull: (controller) => (next < chunks.length ? controller.enqueue(chunks[next++]) : controller.close()),
  })
  const start = performance.now()
  let last
  for await (const message of readUIMessageStream({ stream })) last = message
  const took = performance.now() - start
  if (last.parts[0].text !== expected) throw new Error('the AI SDK lost text')
  return took
}

const runs = Array.from({ length: 5 }, ours)
const sdk = median([await theirs(), await theirs(), await theirs()])
const between = (from, to) => median(runs.map((marks) => marks[to] - marks[from]))
const perDelta = (tenth) => Math.round((between(tenth - 1, tenth) * 1e7) / count)
console.log(
  `${count} deltas: projection ${between(0, 10).toFixed(1)} ms, readUIMessageStream ${sdk.toFixed(0)} ms`,
)
console.log(`${(sdk / between(0, 10)).toFixed(0)} times as fast`)
console.log(
  `a delta costs ${perDelta(1)} ns in the first tenth of the message, and ${perDelta(10)} ns in the last`,
)
