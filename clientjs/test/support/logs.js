import fc from 'fast-check'

const moves = [
  'prompt',
  'prompt',
  'edit',
  'steer',
  'unqueue',
  'text',
  'text',
  'text',
  'think',
  'close',
  'call',
]
moves.push(
  'ask',
  'answer',
  'result',
  'plan',
  'sub',
  'custom',
  'cite',
  'usage',
  'wait',
  'crash',
  'unknown',
  'retract',
  'end',
  'end',
  'end',
)

/** Arbitrary logs that keep the protocol's rules, and may stop anywhere. */
export const logs = fc
  .array(fc.tuple(fc.constantFrom(...moves), fc.nat(1000), fc.string({ unit: 'binary', maxLength: 3 })), {
    maxLength: 90,
    size: 'max',
  })
  .map(play)

function play(script) {
  const events = []
  const add = (type, data) =>
    events.push({ sessionId: 's', seq: events.length, time: 1000 + events.length, type, data })
  const id = (prefix) => prefix + events.length
  const [queue, starts, calls, approvals] = [[], [], [], []]
  let runId
  let messageId
  let finished

  function start(prompt, replaces) {
    runId = prompt.runId
    finished = undefined
    starts.push(events.length)
    add('run.started', replaces === undefined ? { runId } : { runId, replaces })
    add('message.user', { runId, messageId: id('m'), text: prompt.text })
  }
  function delta(type, text) {
    if (!messageId) {
      messageId = id('m')
      add('message.assistant.started', { runId, messageId })
    }
    add(type, { messageId, text })
  }
  function close(status, fields) {
    if (messageId) add('message.assistant.completed', { messageId, status, ...fields })
    if (messageId && status === 'completed') finished = messageId
    messageId = undefined
  }
  const answer = (outcome) => add('approval.resolved', { approvalId: approvals.shift(), outcome })
  const result = (status, output) => add('tool.result', { callId: calls.shift(), status, output })
  function call() {
    calls.push(id('c'))
    add('tool.call', { runId, callId: calls.at(-1), name: 'tool', args: {} })
  }

  const during = {
    prompt(_, text) {
      queue.push({ runId: id('r'), text })
      add('run.queued', queue.at(-1))
    },
    steer(_, text) {
      if (queue.length) add('message.user', { runId, messageId: id('m'), text, joined: queue.pop().runId })
    },
    unqueue: (n) =>
      queue.length && add('run.cancelled', { runId: queue.splice(n % queue.length, 1)[0].runId }),
    text: (_, text) => delta('message.assistant.delta', text),
    think: (_, text) => delta('message.reasoning.delta', text),
    close: (n) => close('completed', n % 2 ? { metadata: { n } } : {}),
    retract() {
      close('completed')
      if (finished) add('message.retracted', { runId, messageId: finished })
      finished = undefined
    },
    call,
    ask() {
      call()
      approvals.push(id('a'))
      add('approval.requested', { runId, approvalId: approvals.at(-1), callId: calls.at(-1), expiresAt: 9 })
    },
    answer: (n) => approvals.length && answer(n % 2 ? 'approved' : 'denied'),
    result: (_, text) => calls.length && !approvals.length && result('completed', text),
    plan: (_, text) => add('plan.updated', { runId, steps: [{ text, status: 'pending' }] }),
    sub() {
      const subagent = { runId, subagentId: id('s'), name: 'helper' }
      add('subagent.started', subagent)
      add('plan.updated', { runId, subagentId: subagent.subagentId, steps: [] })
      const aside = { messageId: id('m'), subagentId: subagent.subagentId }
      add('message.assistant.started', { runId, ...aside })
      add('message.assistant.completed', { ...aside, status: 'completed' })
      add('subagent.completed', { ...subagent, status: 'completed' })
    },
    custom: (value) => add('custom', { runId, name: 'chart', value }),
    cite: (n) =>
      add('source', { runId, ...(messageId && { messageId }), url: `https://a.example/${n}`, title: 'A' }),
    usage: (n) => add('run.usage', { runId, model: 'm', inputTokens: n, outputTokens: 1 }),
    wait: (retryAt) => add('run.retrying', { runId, attempt: 2, code: 'upstream_error', retryAt }),
    crash() {
      add('run.recovered', { runId, attempt: 2 })
      close('superseded')
    },
    unknown: () => add('from.the.future', { runId }),
    end(n) {
      const status = ['completed', 'cancelled', 'failed'][n % 3]
      close(status)
      while (approvals.length) answer('cancelled')
      while (calls.length) result('cancelled', null)
      add(`run.${status}`, status === 'failed' ? { runId, code: 'x', message: 'no' } : { runId })
      runId = undefined
      // An interrupting prompt goes first, so any of them may be next.
      if (queue.length) start(queue.splice(n % queue.length, 1)[0])
    },
  }

  function writeIn(text) {
    const written = id('r')
    starts.push(events.length)
    add('run.started', { runId: written })
    messageId = id('m')
    add('message.assistant.started', { runId: written, messageId, by: 'sam' })
    delta('message.assistant.delta', text)
    close('completed')
    add('run.completed', { runId: written })
  }

  for (const [move, n, text] of script) {
    if (runId) during[move]?.(n, text)
    else if (n % 7 === 1) writeIn(text)
    else start({ runId: id('r'), text }, n % 3 === 0 ? starts[n % starts.length] : undefined)
  }
  return events
}

/** Joins adjacent deltas into ranges, as a server does for `compact`. */
export function compact(events) {
  const joined = []
  for (const event of events) {
    const last = joined.at(-1)
    if (
      event.type.endsWith('.delta') &&
      last?.type === event.type &&
      last.data.messageId === event.data.messageId
    ) {
      const data = { ...event.data, text: last.data.text + event.data.text }
      joined[joined.length - 1] = { ...event, from: last.from ?? last.seq, data }
    } else {
      joined.push(event)
    }
  }
  return joined
}

/** Numbers `[type, data]` pairs as a log. */
export const numbered = (pairs, first = 0) =>
  pairs.map(([type, data], index) => ({ sessionId: 's', seq: first + index, time: 1000, type, data }))
