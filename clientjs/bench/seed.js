import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { pipeline } from 'node:stream/promises'
import { binary } from '../test/support/server.js'

const prose = 'The tide comes in over the flats, and the kelp holds to its rock as it always has. '.split(
  /(?<= )/,
)

/** Each run has these events besides its deltas. */
export const framing = 5

function* exportOf(sessions) {
  const time = Date.now()
  yield { holdfast: 'export', format: 1 }
  for (const { sessionId, runs, deltas } of sessions) {
    const head = runs * (deltas + framing) - 1
    yield {
      holdfast: 'session',
      space: 'local',
      sessionId,
      title: sessionId,
      thread: sessionId,
      updatedAt: time,
      head,
    }
    let seq = 0
    const event = (type, data) => ({ sessionId, seq: seq++, time, type, data })
    for (let run = 0; run < runs; run++) {
      const [runId, messageId] = [`r${run}`, `m${seq + 2}`]
      yield event('run.started', { runId })
      yield event('message.user', { runId, messageId: `m${seq}`, text: `Question ${run}` })
      yield event('message.assistant.started', { runId, messageId })
      for (let n = 0; n < deltas; n++)
        yield event('message.assistant.delta', { messageId, text: prose[n % prose.length] })
      yield event('message.assistant.completed', { messageId, status: 'completed' })
      yield event('run.completed', { runId })
    }
    yield { holdfast: 'session.end', entries: 0 }
  }
  yield { holdfast: 'export.end', sessions: sessions.length }
}

/** Imports made-up sessions, each `{ sessionId, runs, deltas }`, into a test server, and restarts it. */
export async function seed(server, sessions) {
  await server.kill()
  const child = spawn(binary, ['import', '-', '--store', server.store], {
    stdio: ['pipe', 'ignore', 'inherit'],
  })
  function* lines() {
    for (const line of exportOf(sessions)) yield `${JSON.stringify(line)}\n`
  }
  const [[code]] = await Promise.all([once(child, 'exit'), pipeline(lines, child.stdin)])
  if (code !== 0) throw new Error('the import failed')
  await server.start()
}
