import { readUIMessageStream, type UIMessage, type UIMessageChunk } from 'ai'
import { randomId } from '../ids.js'
import type { ChatNode } from '../view.js'
import { createChunker } from './chunks.js'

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
export const userMessage = (runId: string, text: string): UIMessage => ({
  id: userMessageId(runId),
  role: 'user',
  parts: [{ type: 'text', text }],
})

/** The messages that a view's nodes come to: for each run its prompts, and one reply. */
export async function toMessages(nodes: readonly ChatNode[]): Promise<UIMessage[]> {
  const runs = new Map<string, ChatNode[]>()
  for (const node of nodes) {
    if (!runs.has(node.runId)) runs.set(node.runId, [])
    runs.get(node.runId)?.push(node)
  }
  const messages: UIMessage[] = []
  for (const [runId, own] of runs) {
    for (const node of own) {
      if (node.kind === 'message.user') messages.push(userMessage(node.joined ?? runId, node.text))
    }
    const stream = new ReadableStream<UIMessageChunk>({
      start(controller) {
        controller.enqueue({ type: 'start', messageId: replyId(runId) })
        createChunker((chunk) => controller.enqueue(chunk)).update(own)
        controller.close()
      },
    })
    let reply: UIMessage | undefined
    for await (const message of readUIMessageStream({ stream, terminateOnError: true })) reply = message
    if (reply?.parts.length) messages.push(reply)
  }
  return messages
}
