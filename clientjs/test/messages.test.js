import { readFileSync, writeFileSync } from 'node:fs'
import fc from 'fast-check'
import { expect, test } from 'vitest'
import { logs, numbered } from './support/logs.js'
import { fold } from './support/views.js'

// The server's test of GET /messages reads this file too. UPDATE_VECTORS=1 generates its logs anew.
const file = new URL('../../protocol/vectors/messages.json', import.meta.url)

/** The messages that a view's nodes come to, by the rules of docs/messages.md. */
function messagesOf({ nodes }) {
  const messages = []
  for (const node of nodes.filter(({ subagentId, status }) => !subagentId && status !== 'superseded')) {
    const { runId, seq, time, text, by, metadata, status } = node
    const common = { id: node.messageId ?? node.callId, runId, seq, time }
    if (node.kind === 'message.user') {
      messages.push({ ...common, role: 'user', text, by, metadata })
    } else if (node.kind === 'message.assistant') {
      const reasoning = node.reasoning || undefined
      messages.push({ ...common, role: 'assistant', text, by, metadata, reasoning, status })
    } else if (node.kind === 'tool-call') {
      if (messages.at(-1).role === 'user') messages.push({ ...common, role: 'assistant', text: '' })
      const { callId, name, args, output, truncated } = node
      const last = messages.at(-1)
      last.calls = [...(last.calls ?? []), { callId, name, args, status, output, truncated }]
    }
  }
  for (const { runId, seq, messageId, url, title } of nodes.filter(({ kind }) => kind === 'source')) {
    const own = messages.filter((message) => message.runId === runId)
    const near = [own.findLast((message) => message.seq < seq), own.find((message) => message.seq > seq)]
    const message = messageId
      ? own.find(({ id }) => id === messageId)
      : near.find((it) => it?.role === 'assistant')
    if (message) message.sources = [...(message.sources ?? []), { url, title }]
  }
  return messages
}

const vectorOf = (events) => ({
  events: events.map(({ type, data }) => [type, data]),
  messages: messagesOf(fold(events)),
})

if (process.env.UPDATE_VECTORS) {
  const lines = fc.sample(logs, { seed: 1, numRuns: 40 }).map((events) => JSON.stringify(vectorOf(events)))
  writeFileSync(file, `[\n${lines.join(',\n')}\n]\n`)
}

test('the messages of each vector are those of the projection', () => {
  const vectors = JSON.parse(readFileSync(file, 'utf8'))
  expect(vectors.length).toBeGreaterThan(0)
  for (const vector of vectors) {
    const events = numbered(vector.events).map((event) => ({ ...event, time: 1000 + event.seq }))
    expect(vectorOf(events)).toEqual(vector)
  }
})
