import type { UIMessage } from 'ai'
import { randomId } from '../ids.js'
import type { ChatNode, WaitingPrompt } from '../view.js'
import { fileParts } from './files.js'
import { replyOf } from './reply.js'

// useChat keeps a user message's id when it is edited or its reply is regenerated, and each of those
// is a new run. So a runId is the message's id and a random suffix, and either leads to the other.

/** A message's id as it appears in a runId. */
export const messageKey = (messageId: string) => messageId.replace(/[^\w.:-]/g, '_').slice(0, 90)
export const newRunId = (messageId: string) => `${messageKey(messageId)}@${randomId()}`
export const userMessageId = (runId: string) => messageKey(runId.replace(/@\w+(-\w+){3}$/, ''))

const replySuffix = '/reply'
export const replyId = (runId: string) => runId + replySuffix
export const runOfReply = (messageId: string) => messageId.slice(0, -replySuffix.length)

/** The message that a prompt comes to. */
export const userMessage = (id: string, { text, files, metadata }: WaitingPrompt): UIMessage => ({
  id,
  role: 'user',
  metadata,
  parts: [...fileParts(files), ...(text || !files ? [{ type: 'text' as const, text }] : [])],
})

/** A prompt, those that joined it, and their reply. A run that was written in may have several. */
interface Turn {
  runId: string
  promptId: string
  replyId: string
  nodes: [ChatNode, ...ChatNode[]]
}

/** What each turn last came to, by its first node. A delta then costs one turn, and redraws one message. */
const made = new WeakMap<ChatNode, { nodes: ChatNode[]; prompts: UIMessage[]; reply: UIMessage }>()

const authors = new WeakMap<UIMessage, string | undefined>()

/** Who wrote a message that `toMessages` gave, unless an agent did. */
export const authorOf = (message: UIMessage) => authors.get(message)

function messagesOf({ nodes, promptId, replyId }: Turn) {
  let known = made.get(nodes[0])
  if (known?.nodes.length !== nodes.length || known.nodes.some((node, at) => node !== nodes[at])) {
    const prompts = nodes
      .filter((node) => node.kind === 'message.user')
      .map((node, at) => {
        const prompt =
          (known?.nodes.includes(node) && known.prompts[at]) ||
          userMessage(node.joined ? userMessageId(node.joined) : promptId, node)
        authors.set(prompt, node.by)
        return prompt
      })
    known = { nodes, prompts, reply: replyOf(replyId, nodes) }
    authors.set(known.reply, nodes.find((node) => node.kind === 'message.assistant')?.by)
    made.set(nodes[0], known)
  }
  return known.reply.parts.length ? [...known.prompts, known.reply] : known.prompts
}

/** The messages that a view's nodes come to. */
export function toMessages(nodes: readonly ChatNode[]): UIMessage[] {
  const turns: Turn[] = []
  for (const node of nodes) {
    const { runId, id } = node
    const turn = turns.at(-1)
    if (turn?.runId !== runId) {
      turns.push({ runId, promptId: userMessageId(runId), replyId: replyId(runId), nodes: [node] })
    } else if (node.kind === 'message.user' && !node.joined) {
      turns.push({ runId, promptId: id, replyId: replyId(id), nodes: [node] })
    } else {
      turn.nodes.push(node)
    }
  }
  return turns.flatMap(messagesOf)
}
