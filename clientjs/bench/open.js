// Times, through the client, opening a short and a long session, and the next prompt in each.
// Usage: node bench/open.js [events of the long session]
import { LLMock } from '@copilotkit/aimock'
import { createClient } from '@holdfast/client'
import WebSocket from 'ws'
import { startServer } from '../test/support/server.js'
import { framing, seed } from './seed.js'

const eventsPerRun = 100
const repeats = 15
const sizes = { short: 10_000, long: Number(process.argv[2] ?? 1_000_000) }
const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1]

const model = new LLMock({ port: 0, host: '127.0.0.1', latency: 0 })
model.onMessage('Next', { content: 'Done.' })
await model.start()
const agent = [
  '--agent',
  'openai',
  '--agent-url',
  `${model.url}/v1`,
  '--model',
  'mock',
  '--context-tokens',
  '8000',
]
const server = await startServer({ args: agent })

/** From a new client to a view that has caught up; then from a prompt to its run's end. */
async function measure(sessionId, prompts) {
  const start = performance.now()
  const client = createClient({ url: server.url, WebSocket })
  const session = client.session(sessionId)
  session.subscribe(() => {})
  const { nodes } = await session.ready()
  const opened = performance.now()
  if (!nodes.length) throw new Error(`session ${sessionId} is empty`)
  if (prompts) {
    const { runId } = await session.prompt('Next')
    const status = await new Promise((resolve) =>
      session.subscribe(
        ({ run }) => run?.runId === runId && run?.status !== 'running' && resolve(run.status),
      ),
    )
    if (status !== 'completed') throw new Error(`the run ${status}: ${session.getSnapshot().run.message}`)
  }
  const times = { open: opened - start, prompt: performance.now() - opened }
  client.close()
  return times
}

try {
  const deltas = eventsPerRun - framing
  await seed(server, [
    ...Object.entries(sizes).map(([sessionId, events]) => ({
      sessionId,
      runs: events / eventsPerRun,
      deltas,
    })),
    { sessionId: 'single', runs: 1, deltas: 100_000 },
  ])
  const samples = { open: { short: [], long: [], single: [] }, prompt: { short: [], long: [] } }
  for (const [what, sessions] of Object.entries(samples)) {
    for (let repeat = 0; repeat < repeats; repeat++) {
      // A new process has nothing of the sessions in memory. The first client only warms up its code.
      await server.kill()
      await server.start()
      await server.call(`warm-up/prompt`, { text: 'Next' })
      await measure('warm-up', true)
      const order = Object.keys(sessions)
      for (const id of repeat % 2 ? order.reverse() : order)
        sessions[id].push((await measure(id, what === 'prompt'))[what])
    }
    const [short, long] = [median(sessions.short), median(sessions.long)]
    console.log(
      `${what}: ${short.toFixed(1)} ms at ${sizes.short} events, ${long.toFixed(1)} ms at ${sizes.long}, ratio ${(long / short).toFixed(2)}`,
    )
  }
  console.log(`open one run of 100000 deltas: ${median(samples.open.single).toFixed(1)} ms`)
  const sent = model
    .getRequests()
    .slice(-2)
    .map(({ body }) => body.messages.length)
  if (sent.some((count) => count < 20 || count >= (2 * sizes.short) / eventsPerRun)) {
    throw new Error(`both contexts should overflow, but the model got ${sent.join(' and ')} messages`)
  }
  console.log(`medians of ${repeats}; the model got ${sent.join(' and ')} messages`)
} finally {
  await Promise.all([server.stop(), model.stop()])
}
