import type { UIMessageChunk } from 'ai'
import { describeNotice } from '../describe.js'
import type { ApprovalNode, AssistantNode, ChatNode, Mark, SourceNode, ToolCallNode } from '../view.js'

/** The states of a tool's part, in their order. */
export const stages = ['input-available', 'approval-requested', 'approval-responded', 'ended'] as const

/** A part of a reply, or a chunk that makes none, as it stands now. */
export type Part = {
  /** As in a message, except for `tool`, and `transient` for data that makes no part. */
  type: string
  id?: string
  /** The node that it comes from, and where in the log. */
  node: ChatNode
  seq: number
} & (
  | { form: 'text'; type: Field; text: string; end?: object }
  /** The chunk that leads to each of the stages that the call has been through. */
  | { form: 'tool'; chunks: (UIMessageChunk | undefined)[] }
  | { form: 'chunk'; chunk: UIMessageChunk }
)

type Field = 'reasoning' | 'text'
type TextPart = Part & { form: 'text' }

/** The parts that the nodes of one run come to. */
export function partsOf(nodes: readonly ChatNode[]): Part[] {
  const calls = new Set(nodes.map((node) => node.kind === 'tool-call' && node.callId))
  const approvals = new Map(nodes.flatMap((node) => (node.kind === 'approval' ? [[node.callId, node]] : [])))
  const own = (node: ChatNode): Part | Part[] => {
    switch (node.kind) {
      case 'message.assistant':
        return message(node)
      case 'tool-call':
        return tool(node, approvals.get(node.callId))
      case 'approval':
        return node.callId && calls.has(node.callId) ? [] : tool(node, node)
      case 'source':
        return single(node, source(node))
      case 'file':
        return node.url
          ? single(node, { type: 'file', ...node.part, url: node.url, mediaType: node.mediaType })
          : []
      case 'custom':
        return data(node, node.name, node.value, node.part && { id: node.customId, ...node.part })
      case 'plan':
        return data(node, 'plan', { steps: node.steps })
      case 'subagent':
        return data(node, 'subagent', { name: node.name, status: node.status })
      case 'notice': {
        const { status, code, reason, finishReason } = node
        return data(node, 'notice', { status, code, reason, finishReason, text: describeNotice(node) })
      }
      default:
        return []
    }
  }
  const parts = nodes.flatMap((node) => {
    // A sub-agent's words are its own working, not the reply.
    if (node.kind === 'message.assistant' && (node.status === 'superseded' || node.subagentId)) return []
    const chunks = node.marks?.filter(({ part }) => !fieldOf(part)) ?? []
    return chunks.map(({ part, seq }) => single(node, part, seq)).concat(own(node))
  })
  // A source or a data part can lie between two parts of one message.
  return parts.sort((a, b) => a.seq - b.seq)
}

function single(node: ChatNode, chunk: object, seq = node.seq): Part {
  const { type, id, transient } = chunk as { type: string; id?: string; transient?: boolean }
  const named = transient ? { type: 'transient' } : { type: type === 'start-step' ? 'step-start' : type, id }
  return { ...named, node, seq, form: 'chunk', chunk: chunk as UIMessageChunk }
}

const data = (node: ChatNode, name: string, data: unknown, fields: object = { id: node.id }) =>
  single(node, { ...fields, type: `data-${name}`, data })

function source({ id, url, title, part }: SourceNode) {
  if (part) return { ...part, url, title }
  if (url) return { type: 'source-url', sourceId: id, url, title }
  return { type: 'source-document', sourceId: id, mediaType: 'text/plain', title: title ?? '' }
}

function message(node: AssistantNode): Part[] {
  const parts = node.marks ? marked(node, node.marks) : plain(node)
  if (node.metadata !== undefined && !node.marks) {
    parts.push(single(node, { type: 'message-metadata', messageMetadata: node.metadata }))
  }
  for (const part of parts) {
    if (part.form === 'text' && node.status !== 'streaming') part.end ??= {}
  }
  return parts
}

/** A message of any other agent is one step: its reasoning, and then its text. */
function plain(node: AssistantNode): Part[] {
  const { seq, reasoning, text } = node
  const parts: Part[] = reasoning || text ? [single(node, { type: 'start-step' })] : []
  if (reasoning) {
    parts.push({ form: 'text', type: 'reasoning', node, seq, text: reasoning, end: text ? {} : undefined })
  }
  if (text) parts.push({ form: 'text', type: 'text', node, seq, text })
  return parts
}

const fieldOf = ({ type }: Mark['part']) =>
  /^(text|reasoning)-(start|delta|end)$/.exec(String(type))?.[1] as Field | undefined

/** Cuts an AI SDK route's message where its marks are. */
function marked(node: AssistantNode, marks: readonly Mark[]): Part[] {
  const parts: Part[] = []
  const byId = new Map<string, TextPart>()
  const growing: { [field in Field]?: { part?: TextPart; from: number } } = {}
  const cut = (field: Field, to?: number) => {
    const { part, from } = growing[field] ?? {}
    if (part) part.text += node[field].slice(from, to)
  }
  for (const mark of marks) {
    const field = fieldOf(mark.part)
    if (!field) continue
    const { type, id, ...fields } = mark.part
    const key = `${field} ${id}`
    if (type === `${field}-end`) {
      Object.assign(byId.get(key) ?? {}, { end: fields })
    } else {
      if (type === `${field}-start`) {
        const part: TextPart = { form: 'text', type: field, node, seq: mark.seq, text: '' }
        parts.push(part)
        byId.set(key, part)
      }
      cut(field, mark[field])
      growing[field] = { part: byId.get(key), from: mark[field] }
    }
  }
  cut('reasoning')
  cut('text')
  return parts
}

/** The part of a call, or of an approval that has no call and stands in for one. */
function tool(node: ToolCallNode | ApprovalNode, approval?: ApprovalNode): Part {
  const call = node.kind === 'tool-call' ? node : undefined
  const toolCallId = call?.callId ?? approval?.approvalId
  // `providerExecuted` keeps useChat from running the tool in the page. A route's call is as the route gave it.
  const base = { toolCallId, providerExecuted: call?.part || call?.client ? undefined : true }
  const input = call ? call.args : { prompt: approval?.prompt, schema: approval?.schema }
  const { approval: automatic, ...result } = (call?.resultPart ?? {}) as { approval?: Automatic }
  const approvalId = approval?.approvalId ?? toolCallId
  const answer =
    approval && approval.status !== 'waiting'
      ? { approved: approval.status === 'approved', reason: approval.reason }
      : automatic && { approved: automatic.approved, reason: automatic.reason }
  const request = approval
    ? { ...approval.part, reason: approval.prompt }
    : automatic && { isAutomatic: true }

  function ending() {
    if (approval?.status === 'waiting') return
    if (answer?.approved === false) return { type: 'tool-output-denied', toolCallId }
    if (call?.status === 'running' || call?.status === 'waiting') return
    const output = call ? call.output : approval?.value
    if (!call || call.status === 'completed') {
      return { ...base, ...result, type: 'tool-output-available', output: output ?? null }
    }
    const errorText = typeof output === 'string' ? output : JSON.stringify(output ?? call.status)
    return { ...base, ...result, type: 'tool-output-error', errorText }
  }

  const chunks = [
    { ...base, input, ...call?.part, type: 'tool-input-available', toolName: call?.name ?? 'approval' },
    request && { ...request, type: 'tool-approval-request', toolCallId, approvalId },
    answer && { ...answer, type: 'tool-approval-response', approvalId },
    ending(),
  ] as (UIMessageChunk | undefined)[]
  return { form: 'tool', type: 'tool', id: toolCallId, node, seq: node.seq, chunks }
}

/** An approval that the route gave or refused by itself. */
type Automatic = { approved: boolean; reason?: string }
