// The client's rows of `bin/bench wide`, which starts the server and fills its session "work" with n runs.
// Usage: node bench/wide.js URL n
import { randomBytes } from 'node:crypto'
import { createClient, createSessionList, createSessions } from '@holdfast/client'
import { createFiles } from '@holdfast/client/files'
import { registerTools } from '@holdfast/client/tools'
import WebSocket from 'ws'

const url = process.argv[2]
const n = Number(process.argv[3])
const repeats = 5
const rows = []

/** Notes the median time of `act`. The pause before each lets a list's watch fall idle. */
async function time(label, act) {
  const times = []
  for (let i = 0; i < repeats; i++) {
    await new Promise((resolve) => setTimeout(resolve, 60))
    const start = performance.now()
    await act(i)
    times.push(performance.now() - start)
  }
  rows.push({ label, millis: times.toSorted((a, b) => a - b)[repeats >> 1] })
}

/** Resolves once a store's snapshot passes a test. */
function until(store, test) {
  return new Promise((resolve) => {
    const look = () => {
      if (!test(store.getSnapshot())) return
      stop()
      resolve()
    }
    const stop = store.subscribe(look)
    look()
  })
}

async function complete(session, prompted) {
  const { runId } = await prompted
  await until(session, ({ run }) => run?.runId === runId && run.status === 'completed')
}

await time('open all of a session of n runs with calls', async () => {
  const visitor = createClient({ url, WebSocket })
  const { nodes } = await visitor.session('work', { window: Infinity }).ready()
  if (nodes.length < n) throw new Error(`the session has only ${nodes.length} nodes`)
  visitor.close()
})

const client = createClient({ url, WebSocket })
const sessions = createSessions({ url })
const files = createFiles(client)
const session = client.session('work', { window: Infinity })
session.subscribe(() => {})
await session.ready()

await time('its next prompt, to the end', () => complete(session, session.prompt('/stream 1 0')))
const tools = registerTools(session, { read_selection: { run: () => 'The selected text.' } })
await time('the same, with a tool of the page', () =>
  complete(session, session.prompt('/browser', { tools: tools.declared })),
)
tools.stop()
await time('fork it', () => sessions.fork('work'))

const pictures = Array.from({ length: repeats }, () => new Blob([randomBytes(n * 10_240)]))
const stored = []
await time('upload 10 n KiB', async (i) => stored.push(...(await files.upload('album', [pictures[i]]))))
await time('download that', (i) => files.download('album', stored[i].fileId))

await Promise.all(Array.from({ length: n }, (_, i) => sessions.create(`row${i}`)))
const list = createSessionList(client, { limit: n })
list.subscribe(() => {})
await until(list, ({ ready }) => ready)
await time('a new session to a live list of n', async (i) => {
  await sessions.create(`new${i}`)
  await until(list, (snapshot) => snapshot.sessions.some((row) => row.sessionId === `new${i}`))
})

client.close()
console.log(JSON.stringify(rows))
