import type { UIMessage, UIMessageChunk } from 'ai'
import type { ChatNode } from '../view.js'
import { partsOf } from './parts.js'

/**
 * The assistant's message that some nodes come to: what useChat makes of their chunks. The AI SDK's own
 * reader is asynchronous, and a render cannot wait for it.
 */
export function replyOf(id: string, nodes: readonly ChatNode[]): UIMessage {
  const parts: object[] = []
  let metadata: unknown
  for (const part of partsOf(nodes)) {
    if (part.form === 'text') {
      parts.push({ ...part.end, type: part.type, text: part.text, state: part.end ? 'done' : 'streaming' })
    } else if (part.form === 'tool') {
      parts.push(part.chunks.reduce(advance, {}))
    } else if (part.chunk.type === 'message-metadata') {
      metadata = merge(metadata, part.chunk.messageMetadata ?? metadata)
    } else if (part.type !== 'transient') {
      parts.push({ ...part.chunk, type: part.type })
    }
  }
  return { id, role: 'assistant', metadata, parts: parts as UIMessage['parts'] }
}

/** Takes a tool's part to the state that a chunk leads to. */
function advance(part: { type?: string; approval?: object }, chunk?: UIMessageChunk): object {
  switch (chunk?.type) {
    case undefined:
      return part
    case 'tool-input-available': {
      const { dynamic, toolName, ...fields } = chunk
      const name = dynamic ? { type: 'dynamic-tool', toolName } : { type: `tool-${toolName}` }
      return { ...fields, ...name, state: 'input-available' }
    }
    case 'tool-approval-request': {
      const { type: _, toolCallId: __, approvalId, approvalDescriptor, reason, ...fields } = chunk
      const approval = { ...fields, id: approvalId, descriptor: approvalDescriptor, requestReason: reason }
      return { ...part, state: 'approval-requested', approval }
    }
    case 'tool-approval-response': {
      const { approved, reason } = chunk
      return { ...part, state: 'approval-responded', approval: { ...part.approval, approved, reason } }
    }
    default: {
      const { type, ...fields } = chunk as UIMessageChunk
      const given = Object.entries(fields).filter(([, value]) => value !== undefined)
      return { ...part, ...Object.fromEntries(given), state: type.slice('tool-'.length) }
    }
  }
}

const isRecord = (value: unknown): value is Record<string, unknown> =>
  typeof value === 'object' && value !== null && !Array.isArray(value)

/** Objects are merged field by field, and anything else is replaced. */
function merge(base: unknown, update: unknown): unknown {
  if (!isRecord(base) || !isRecord(update)) return update
  const merged = Object.entries(update).map(([name, value]) => [name, merge(base[name], value)])
  return { ...base, ...Object.fromEntries(merged) }
}
