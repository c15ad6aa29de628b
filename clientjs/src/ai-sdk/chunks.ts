import { isToolUIPart, type UIMessage, type UIMessageChunk } from 'ai'
import { describeNotice } from '../describe.js'
import type { ApprovalNode, AssistantNode, ChatNode, ToolCallNode } from '../view.js'

const fields = ['reasoning', 'text'] as const

/** How far a tool part has come. Its chunks must be sent in this order, each once. */
const stages = ['absent', 'input-available', 'approval-requested', 'approval-responded', 'ended'] as const

/**
 * Turns the nodes of one run into the chunks of one assistant message, again and again as they
 * change. `shown` is the message so far, when a new stream continues it after an approval.
 */
export function createChunker(emit: (chunk: UIMessageChunk) => void, shown?: UIMessage) {
  /** What was last sent for a node. */
  const seen = new Map<string, ChatNode>()
  /** Characters sent, for each text or reasoning part. */
  const sent = new Map<string, number>()
  const open = new Map<string, (typeof fields)[number]>()
  const calls = new Map<string, number>()
  /** The ids of the nodes since the last `start-step`, which a `reset-step` takes back. */
  let step = new Set<string>()
  /** Characters that `shown` holds already. Parts have no ids there, but their order is the nodes'. */
  const skip = { text: 0, reasoning: 0 }

  for (const part of shown?.parts ?? []) {
    if (part.type === 'text' || part.type === 'reasoning') skip[part.type] += part.text.length
    if (!isToolUIPart(part)) continue
    const stage = part.state.startsWith('output-') ? 'ended' : part.state
    calls.set(part.toolCallId, stages.indexOf(stage as never))
  }

  function end(id: string) {
    const field = open.get(id)
    if (field) emit({ type: `${field}-end`, id })
    open.delete(id)
  }

  function takeBackStep() {
    emit({ type: 'reset-step' })
    open.clear()
    for (const id of step) {
      const node = seen.get(id)
      seen.delete(id)
      if (node?.kind === 'tool-call') calls.delete(node.callId)
      if (node?.kind === 'approval') calls.delete(node.callId ?? node.approvalId)
    }
    step = new Set()
  }

  function message(node: AssistantNode) {
    for (const field of fields) {
      const id = `${node.id}:${field}`
      const text = node[field]
      const skipped = Math.min(skip[field], text.length)
      skip[field] -= skipped
      const from = sent.get(id) ?? skipped
      sent.set(id, text.length)
      if (text.length > from) {
        if (!step.has(node.id)) {
          emit({ type: 'start-step' })
          step = new Set([node.id])
        }
        if (!open.has(id)) emit({ type: `${field}-start`, id })
        open.set(id, field)
        emit({ type: `${field}-delta`, id, delta: text.slice(from) })
      }
      if (node.status !== 'streaming' || (field === 'reasoning' && node.text)) end(id)
    }
  }

  /** Sends the chunks of a call, or of an approval that has no call and stands in for one. */
  function tool(call: ToolCallNode | undefined, approval: ApprovalNode | undefined) {
    const toolCallId = call?.callId ?? approval?.approvalId ?? ''
    const advance = (stage: (typeof stages)[number], chunk: UIMessageChunk) => {
      if ((calls.get(toolCallId) ?? 0) >= stages.indexOf(stage)) return
      calls.set(toolCallId, stages.indexOf(stage))
      emit(chunk)
    }
    // `providerExecuted` keeps useChat from running the tool in the page.
    const base = { toolCallId, providerExecuted: true }
    const input = call ? call.args : { prompt: approval?.prompt, schema: approval?.schema }
    advance('input-available', {
      ...base,
      type: 'tool-input-available',
      toolName: call?.name ?? 'approval',
      input,
    })
    if (approval) {
      const { approvalId, status, reason } = approval
      advance('approval-requested', {
        type: 'tool-approval-request',
        toolCallId,
        approvalId,
        reason: approval.prompt,
      })
      if (status === 'waiting') return
      const approved = status === 'approved'
      advance('approval-responded', { type: 'tool-approval-response', approvalId, approved, reason })
      if (!approved) return advance('ended', { type: 'tool-output-denied', toolCallId })
    }
    if (call?.status === 'running' || call?.status === 'waiting') return
    if (!call || call.status === 'completed') {
      advance('ended', {
        ...base,
        type: 'tool-output-available',
        output: (call ? call.output : approval?.value) ?? null,
      })
    } else {
      const errorText =
        typeof call.output === 'string' ? call.output : JSON.stringify(call.output ?? call.status)
      advance('ended', { ...base, type: 'tool-output-error', errorText })
    }
  }

  return {
    update(nodes: readonly ChatNode[]) {
      if (
        nodes.some(
          (node) => node.kind === 'message.assistant' && node.status === 'superseded' && step.has(node.id),
        )
      ) {
        takeBackStep()
      }
      for (const node of nodes) {
        if (seen.get(node.id) === node) continue
        const fresh = !seen.has(node.id)
        seen.set(node.id, node)
        if (node.kind === 'message.assistant') {
          // A sub-agent's words are its own working, not the reply.
          if (node.status !== 'superseded' && !node.subagentId) message(node)
          continue
        }
        if (fresh) step.add(node.id)
        if (node.kind === 'tool-call' || node.kind === 'approval') {
          const ofCall = nodes.filter(
            (other) => node.callId && 'callId' in other && other.callId === node.callId,
          )
          const call = ofCall.find((other) => other.kind === 'tool-call')
          tool(call, node.kind === 'approval' ? node : ofCall.findLast((other) => other.kind === 'approval'))
        } else if (node.kind === 'custom') {
          emit({ type: `data-${node.name}`, id: node.id, data: node.value })
        } else if (node.kind === 'plan') {
          emit({ type: 'data-plan', id: node.id, data: { steps: node.steps } })
        } else if (node.kind === 'subagent') {
          emit({ type: 'data-subagent', id: node.id, data: { name: node.name, status: node.status } })
        } else if (node.kind === 'notice') {
          const { status, code, reason, finishReason } = node
          const data = { status, code, reason, finishReason, text: describeNotice(node) }
          emit({ type: 'data-notice', id: node.id, data })
        }
      }
    },
    /** Ends the parts that are open, since the next stream cannot add to them. */
    close() {
      for (const id of open.keys()) end(id)
    },
  }
}
