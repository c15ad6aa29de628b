import type { SessionEvent, Usage } from './protocol.js'
import { type AssistantNode, type ChatNode, isActive, type Run, type View } from './view.js'

/** Folds a session's events into a view. It does no I/O and reads no clock. */
export interface Projection {
  /** Folds the event if it is the next one. A `duplicate`, or an event after a `gap`, changes nothing. */
  apply(event: SessionEvent): 'applied' | 'duplicate' | 'gap'
  /** The view so far: the same object until the next event is applied. */
  snapshot(): View
}

/** The mark for a prompt at `seq`, if edits lie between it and the node before it. */
function replacedBetween(edits: View['edits'], before: ChatNode | undefined, seq: number) {
  const replaced = edits?.filter((edit) => edit > (before?.seq ?? -1) && edit < seq)
  return replaced?.length ? { replaced } : undefined
}

/** Makes a projection: an empty one, or one that goes on from a saved view. */
export function createProjection(seed: Partial<View> = {}): Projection {
  let { lastSeq = -1, firstSeq = lastSeq + 1, lastTime, replacedFrom, edits, run = null, queued = [] } = seed
  const nodes = [...(seed.nodes ?? [])]
  const positions = new Map(nodes.map((node, position) => [node.id, position]))
  let openApprovals = nodes.filter((node) => node.kind === 'approval' && node.status === 'waiting').length
  // Copies are made when somebody looks, so that a replay does not make one for each event.
  let sharedNodes = seed.nodes
  let view: View | undefined

  const find = (id: string) => nodes[positions.get(id) ?? -1]

  function put(node: ChatNode) {
    if (!positions.has(node.id)) positions.set(node.id, nodes.length)
    nodes[positions.get(node.id) as number] = node
    sharedNodes = undefined
  }

  function update(id: string, fields: object) {
    const node = find(id)
    if (node) put({ ...node, ...fields })
  }

  /** Removes the nodes of a message that is taken back: its sources and files, and with `itself` also its own. */
  function drop(messageId: string, itself?: boolean) {
    const from = positions.get(`message.assistant:${messageId}`) ?? nodes.length
    for (const node of nodes.splice(itself ? from : from + 1)) {
      positions.delete(node.id)
      if ((node as AssistantNode).messageId !== messageId) put(node)
    }
    sharedNodes = undefined
  }

  function updateRun(fields: Partial<Run>) {
    run &&= { ...run, ...fields }
  }

  function countApproval(change: number, callId: string | undefined) {
    openApprovals += change
    updateRun({ status: openApprovals ? 'waiting' : 'running' })
    const id = `tool-call:${callId}`
    if (find(id)?.status === (change > 0 ? 'running' : 'waiting')) {
      update(id, { status: change > 0 ? 'waiting' : 'running' })
    }
  }

  function dequeue(runId: string | undefined) {
    const rest = queued.filter((prompt) => prompt.runId !== runId)
    if (rest.length < queued.length) queued = rest
  }

  function fold({ type, data, seq, time }: SessionEvent) {
    const add = (kind: ChatNode['kind'], key: string | number, status: string, fields?: object) =>
      put({ ...data, ...fields, id: `${kind}:${key}`, kind, status, seq, time } as ChatNode)

    // A queued prompt is not the run's news, and neither is the clearing up after the failed attempt.
    if (
      run?.retrying &&
      ((data as Partial<Run>).runId ?? run.runId) === run.runId &&
      type !== 'run.usage' &&
      type !== 'message.assistant.completed'
    ) {
      updateRun({ retrying: undefined })
    }

    switch (type) {
      case 'message.assistant.delta':
      case 'message.reasoning.delta': {
        const node = find(`message.assistant:${data.messageId}`) as AssistantNode | undefined
        if (!node) return
        return put(
          // In V8, a spread of a spread of a spread is several times slower than this.
          Object.assign(
            {},
            node,
            type === 'message.assistant.delta'
              ? { text: node.text + data.text }
              : { reasoning: node.reasoning + data.text },
          ),
        )
      }
      case 'run.queued':
        queued = [...queued, { text: '', ...data }]
        return
      case 'run.started':
        run = { runId: data.runId, status: 'running' }
        if (data.replaces != null) {
          replacedFrom = Math.min(data.replaces, replacedFrom ?? seq)
          edits = [...(edits ?? []), seq]
          while ((nodes.at(-1)?.seq ?? -1) >= data.replaces) positions.delete(nodes.pop()?.id as string)
          sharedNodes = undefined
        }
        return dequeue(data.runId)
      case 'message.user':
        dequeue(data.joined)
        return add(type, data.messageId, 'completed', {
          text: data.text ?? '',
          ...replacedBetween(edits, nodes.at(-1), seq),
        })
      case 'message.assistant.started':
        return add('message.assistant', data.messageId, 'streaming', { text: '', reasoning: '' })
      case 'message.assistant.completed':
        if (data.status === 'superseded') drop(data.messageId)
        return update(`message.assistant:${data.messageId}`, data)
      case 'message.retracted':
        return drop(data.messageId, true)
      case 'mark': {
        // Outside a message, it goes on the last node that cannot be taken back.
        const node = (find(`message.assistant:${data.messageId}`) ??
          nodes.findLast(
            ({ kind }) => kind !== 'message.assistant' && kind !== 'source' && kind !== 'file',
          )) as AssistantNode | undefined
        const mark = {
          seq,
          part: data.part,
          text: node?.text?.length ?? 0,
          reasoning: node?.reasoning?.length ?? 0,
        }
        return node && update(node.id, { marks: [...(node.marks ?? []), mark] })
      }
      case 'tool.call':
        return add('tool-call', data.callId, 'running')
      case 'tool.delegated':
        return update(`tool-call:${data.callId}`, { client: true })
      case 'tool.result': {
        const { part, ...fields } = data
        return update(`tool-call:${data.callId}`, part ? { ...fields, resultPart: part } : fields)
      }
      case 'approval.requested':
        countApproval(1, data.callId)
        return add('approval', data.approvalId, 'waiting')
      case 'approval.resolved': {
        const { outcome, ...fields } = data
        const node = find(`approval:${data.approvalId}`)
        if (node?.kind !== 'approval') return
        countApproval(-1, node.callId)
        return update(node.id, { ...fields, status: outcome })
      }
      case 'plan.updated': {
        const key = `${data.runId}/${data.subagentId ?? ''}`
        return find(`plan:${key}`) ? update(`plan:${key}`, data) : add('plan', key, 'running')
      }
      case 'subagent.started':
        return add('subagent', data.subagentId, 'running')
      case 'subagent.completed':
        return update(`subagent:${data.subagentId}`, data)
      case 'custom': {
        if (data.id === undefined) return add(type, seq, 'completed')
        const key = JSON.stringify([data.runId, data.name, data.id])
        return find(`custom:${key}`)
          ? update(`custom:${key}`, { value: data.value })
          : add(type, key, 'completed', { customId: data.id })
      }
      case 'source':
      case 'file':
        return add(type, seq, 'completed')
      case 'run.recovered':
        return updateRun(data)
      case 'run.retrying':
        return updateRun({ retrying: data })
      case 'run.usage': {
        const usage = { ...run?.usage } as Usage
        for (const key of Object.keys(data) as (keyof Usage)[]) {
          if (key.endsWith('Tokens')) usage[key] = (usage[key] ?? 0) + (data[key] as number)
        }
        return updateRun({ usage })
      }
      case 'run.completed':
      case 'run.cancelled':
      case 'run.failed': {
        if (!isActive(run) || run.runId !== data.runId) return dequeue(data.runId)
        const status = type.slice(4) as Run['status']
        updateRun({ ...data, status })
        for (let at = nodes.length - 1; nodes[at]?.runId === data.runId; at--) {
          if (nodes[at]?.kind === 'plan') update(nodes[at]?.id as string, { status })
        }
        if (
          type !== 'run.completed' ||
          data.finishReason === 'length' ||
          data.finishReason === 'content_filter'
        ) {
          add('notice', seq, status)
        }
      }
    }
  }

  return {
    apply(event) {
      if (event.seq <= lastSeq) return 'duplicate'
      if ((event.from ?? event.seq) !== lastSeq + 1) return 'gap'
      fold(event)
      lastSeq = event.seq
      lastTime = event.time
      view = undefined
      return 'applied'
    },
    snapshot() {
      sharedNodes ??= nodes.slice()
      view ??= { firstSeq, lastSeq, lastTime, replacedFrom, edits, run, nodes: sharedNodes, queued }
      return view
    },
  }
}

/**
 * Puts the events that lead up to a view in front of it. They must begin where a log can be cut: at
 * its start or at a `run.started`. Nothing is open across such a cut, so the two parts fold apart.
 */
export function prepend(events: readonly SessionEvent[], view: View): View {
  const firstSeq = events[0]?.seq ?? view.firstSeq
  const projection = createProjection({ lastSeq: firstSeq - 1 })
  for (const event of events) projection.apply(event)
  const older = projection.snapshot()
  const hiddenFrom = view.replacedFrom ?? Infinity
  const edits = older.edits ? older.edits.concat(view.edits ?? []) : view.edits
  const kept = older.nodes.filter((node) => node.seq < hiddenFrom)
  const [first, ...rest] = view.nodes
  const mark = first && older.edits && replacedBetween(edits, kept.at(-1), first.seq)
  return {
    ...view,
    firstSeq,
    edits,
    replacedFrom: (older.replacedFrom ?? Infinity) < hiddenFrom ? older.replacedFrom : view.replacedFrom,
    nodes: kept.concat(mark ? [{ ...first, ...mark }, ...rest] : view.nodes),
  }
}
