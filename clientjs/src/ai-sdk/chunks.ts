import { isToolUIPart, type UIMessage, type UIMessageChunk } from 'ai'
import type { ChatNode } from '../view.js'
import { type Part, partsOf, stages } from './parts.js'

/** A part that the message has. */
interface Sent {
  type: string
  id?: string
  /** The key of the part that it shows, and its node when last sent. Unset until that part is found. */
  key?: string
  node?: ChatNode
  text?: string
  /** How many stages a tool has been through. */
  stages?: number
  /** Set while this stream can add to a text. */
  open?: boolean
}

const keyOf = ({ type, id, seq }: Part) => (id === undefined ? `${seq} ${type}` : `${type} ${id}`)

function sentOf(part: UIMessage['parts'][number]): Sent {
  if (part.type === 'text' || part.type === 'reasoning') return { type: part.type, text: part.text }
  if (!isToolUIPart(part)) return { type: part.type, id: 'id' in part ? part.id : undefined }
  const stage = part.state.startsWith('output-') ? 'ended' : part.state
  return { type: 'tool', id: part.toolCallId, stages: stages.indexOf(stage as never) + 1 }
}

/**
 * Turns the nodes of one run into the chunks of one assistant message, again and again as they
 * change. `shown` is the message so far, when a new stream continues it after an approval.
 */
export function createChunker(emit: (chunk: UIMessageChunk) => void, shown?: UIMessage) {
  const sent = shown?.parts.map(sentOf) ?? []
  const byKey = new Map<string, Sent>()
  /** Those of `sent` whose part is still to be found, in their order. */
  const spare = [...sent]
  const shownApprovals = new Set(shown?.parts.map((part) => isToolUIPart(part) && part.approval?.id))

  function end(entry: Sent, fields?: object) {
    if (entry.open) emit({ ...fields, type: `${entry.type as 'text'}-end`, id: entry.key as string })
    entry.open = false
  }

  /** Takes back the last step if a part of it is gone. That is all that useChat can undo. */
  function takeBack(keys: Set<string>) {
    const isGone = (entry?: Sent) => entry?.key !== undefined && !keys.has(entry.key)
    const at = sent.findLastIndex((entry) => entry.type === 'step-start')
    if (sent.slice(at + 1).some(isGone)) {
      for (const entry of sent) end(entry)
      emit({ type: 'reset-step' })
      for (const { key = '' } of sent.splice(at + 1)) byKey.delete(key)
    }
    // The start of the step stays, and serves the next one.
    const start = sent[at]
    if (start && isGone(start) && at === sent.length - 1) {
      start.key = undefined
      spare.unshift(start)
    }
  }

  /** Finds what the message has of a part that this stream has not met yet. */
  function adopt(part: Part) {
    const at = spare.findIndex(
      ({ type, id, text = '' }) =>
        type === part.type && id === part.id && (part.form !== 'text' || part.text.startsWith(text)),
    )
    return at < 0 ? undefined : spare.splice(at, 1)[0]
  }

  function send(part: Part, id: string) {
    const had = byKey.get(id) ?? adopt(part)
    const entry: Sent = had ?? { type: part.type, id: part.id }
    const changed = entry.node !== part.node
    if (!had && part.type !== 'transient') sent.push(entry)
    byKey.set(id, Object.assign(entry, { key: id, node: part.node }))
    if (part.form === 'tool') {
      for (const chunk of part.chunks.slice(entry.stages)) if (chunk) emit(chunk)
      entry.stages = Math.max(entry.stages ?? 0, part.chunks.findLastIndex(Boolean) + 1)
    } else if (part.form === 'text') {
      const delta = part.text.slice(entry.text?.length)
      if (!had || (delta && !entry.open)) {
        emit({ type: `${part.type}-start`, id })
        entry.open = true
      }
      if (delta) emit({ type: `${part.type}-delta`, id, delta })
      entry.text = part.text
      if (part.end) end(entry, part.end)
    } else if (!had || (changed && part.id !== undefined && 'data' in part.chunk)) {
      emit(part.chunk)
    }
  }

  return {
    update(nodes: readonly ChatNode[]) {
      // A transient part leaves no trace in `shown`, but its stream had those before its approvals.
      const asked = nodes.findLast((node) => node.kind === 'approval' && shownApprovals.has(node.approvalId))
      const parts = partsOf(nodes).filter(({ type, seq }) => type !== 'transient' || seq > (asked?.seq ?? -1))
      takeBack(new Set(parts.map(keyOf)))
      for (const part of parts) send(part, keyOf(part))
    },
    /** Ends the parts that are open, since the next stream cannot add to them. */
    close() {
      for (const entry of sent) end(entry)
    },
  }
}
