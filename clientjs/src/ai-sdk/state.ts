import type { ChatStatus, UIMessage } from 'ai'
import type { Snapshot } from '../session.js'
import { awaitsClient } from '../tools.js'
import { type ChatNode, isActive, type WaitingPrompt } from '../view.js'
import { authorOf, toMessages, userMessage, userMessageId } from './messages.js'
import { isAutomatic, type ToolHandling } from './tools.js'

/** A snapshot in the terms of useChat. */
export interface ChatState {
  snapshot: Snapshot
  messages: UIMessage[]
  status: Exclude<ChatStatus, 'error'>
  /** The prompts among `messages` that have not begun to run, by their messages' ids. */
  waiting: ReadonlyMap<string, Waiting>
  /** The `replaced` of each prompt that has one, by its message's id. */
  replaced: ReadonlyMap<string, readonly number[]>
  /** Who wrote each logged message that no agent wrote, by its id. */
  authors: ReadonlyMap<string, string>
  /** The run that Stop ends. */
  current?: string
  /** What that run waits for the user to answer: the ids of its approvals, and of its calls of manual tools. */
  asks: string[]
}

/** A prompt that the server has `queued`, or that is still `pending` on its way there. */
export interface Waiting extends WaitingPrompt {
  readonly state: 'queued' | 'pending'
  readonly replaces?: string
}

/** Shows the log as it will be once the outbox has been sent, as far as that can be known. */
export function stateOf(snapshot: Snapshot, handling: ToolHandling = {}): ChatState {
  const { run, queued, pending, cancelling } = snapshot
  const prompts = [
    ...queued.map((prompt): Waiting => ({ ...prompt, state: 'queued' })),
    ...pending.map((prompt): Waiting => ({ ...prompt, state: 'pending' })),
  ].filter(({ runId }) => !cancelling.some((cancel) => cancel.runId === runId))
  // An edit goes before the queue, and takes the place of all from its message on.
  const edits = prompts.filter(({ replaces }) => replaces)
  const ordered = [...edits, ...prompts.filter(({ replaces }) => !replaces)]
  const replaced = new Set(edits.map(({ replaces = '' }) => userMessageId(replaces)))
  const nodes = answered(snapshot)
  const logged = toMessages(nodes)
  const cut = logged.findIndex(({ id }) => replaced.has(id))
  const kept = cut < 0 ? logged : logged.slice(0, cut)

  const active = isActive(run) && cut < 0 ? run.runId : undefined
  const asks = nodes
    .filter(({ runId }) => runId === active)
    .flatMap((node) => {
      if (node.kind === 'approval') return node.status === 'waiting' ? node.approvalId : []
      return awaitsClient(node) && !isAutomatic(handling, node.name) ? node.callId : []
    })
  const current = active ?? ordered[0]?.runId
  const streams = active && kept.at(-1)?.role === 'assistant'
  return {
    snapshot,
    messages: [...kept, ...ordered.map((prompt) => userMessage(userMessageId(prompt.runId), prompt))],
    status: asks.length || !current ? 'ready' : streams ? 'streaming' : 'submitted',
    waiting: new Map(ordered.map((prompt) => [userMessageId(prompt.runId), prompt])),
    replaced: new Map(
      nodes.flatMap((node) =>
        node.kind === 'message.user' && node.replaced ? [[userMessageId(node.runId), node.replaced]] : [],
      ),
    ),
    authors: new Map(
      kept.flatMap((message) => {
        const author = authorOf(message)
        return author ? [[message.id, author]] : []
      }),
    ),
    current,
    asks,
  }
}

/** The nodes, with the answers and the cancels that are on their way. */
function answered({ nodes, answering, cancelling }: Snapshot): ChatNode[] {
  return nodes.map((node) => {
    if (node.kind !== 'approval' || node.status !== 'waiting') return node
    const answer = answering.find(({ approvalId }) => approvalId === node.approvalId)
    if (answer) {
      return {
        ...node,
        status: answer.approved ? 'approved' : 'denied',
        reason: answer.reason,
        value: answer.value,
      }
    }
    return cancelling.some(({ runId }) => runId === node.runId) ? { ...node, status: 'cancelled' } : node
  })
}
