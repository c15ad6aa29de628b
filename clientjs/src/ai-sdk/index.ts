import { type ChatTransport, isToolUIPart, type UIMessage } from 'ai'
import type { Client } from '../client.js'
import { HoldfastError } from '../errors.js'
import type { Session } from '../session.js'
import { isActive } from '../view.js'
import { messageKey, newRunId, runOfReply, toMessages, userMessage, userMessageId } from './messages.js'
import { streamRun } from './stream.js'

/** A transport for `useChat`. A chat's `id` is its session's. */
export interface HoldfastTransport<Message extends UIMessage = UIMessage> extends ChatTransport<Message> {
  /**
   * Stops the chat's run, and with it the stream. Call it from the Stop button: the `stop()` of
   * useChat also runs on unmount, so that one only stops listening.
   */
  cancel(chatId: string): Promise<void>
  /** The chat's recent messages, for the `messages` option of useChat. */
  loadMessages(chatId: string): Promise<Message[]>
}

type SendOptions = Parameters<ChatTransport<UIMessage>['sendMessages']>[0]

/** The `sendAutomaticallyWhen` of useChat: sends the user's answers once no approval is left open. */
export function approvalsAnswered({ messages }: { messages: UIMessage[] }): boolean {
  const states =
    messages
      .at(-1)
      ?.parts.filter(isToolUIPart)
      .map((part) => part.state) ?? []
  return states.includes('approval-responded') && !states.includes('approval-requested')
}

/** Makes a transport that gives useChat durable runs. A request's `body` becomes the prompt's `context`. */
export function createChatTransport<Message extends UIMessage = UIMessage>(
  client: Client,
): HoldfastTransport<Message> {
  /** The run that a chat was loaded in the middle of. It is resumed even if it has ended since. */
  const unfinished = new Map<string, string>()

  /** Keeps a session subscribed while `use` runs, so that its view stays current. */
  async function holding<Result>(chatId: string, use: (session: Session) => Promise<Result>) {
    const session = client.session(chatId)
    const release = session.subscribe(() => {})
    return use(session).finally(release)
  }

  return {
    resumeStreamIsReplay: true,

    sendMessages: (options) =>
      holding(options.chatId, (session) => {
        unfinished.delete(options.chatId)
        const named = options.messages.find((message) => message.id === options.messageId)
        const message = (options.trigger === 'submit-message' && named) || options.messages.at(-1)
        if (!message) throw new HoldfastError('bad_frame', 'there is no message to send')
        return (message.role === 'assistant' ? answer : prompt)(session, message, options)
      }),

    reconnectToStream: ({ chatId, abortSignal }) =>
      holding(chatId, async (session) => {
        const { run } = await session.ready()
        const runId = unfinished.get(chatId) ?? (isActive(run) ? run.runId : undefined)
        if (!abortSignal?.aborted) unfinished.delete(chatId)
        return runId ? streamRun(session, runId, { signal: abortSignal }) : null
      }),

    async loadMessages(chatId) {
      const { run, nodes, queued, pending } = await client.session(chatId).ready()
      // With no run active, the reply to wait for is that of a prompt which the last page left behind.
      const next = isActive(run) ? undefined : (queued[0] ?? pending[0])
      const runId = isActive(run) ? run.runId : next?.runId
      if (runId) unfinished.set(chatId, runId)
      else unfinished.delete(chatId)
      const messages = await toMessages(nodes)
      if (next) messages.push(userMessage(next.runId, next.text))
      return messages as Message[]
    },

    async cancel(chatId) {
      await client.session(chatId).cancel()
    },
  }
}

/** Sends a user's message: a new one, an edited one, or one whose reply is to be made again. */
async function prompt(session: Session, message: UIMessage, options: SendOptions) {
  if (message.parts.some((part) => part.type === 'file')) {
    throw new HoldfastError('bad_frame', 'a prompt is text: upload files yourself, and name them in `body`')
  }
  const text = message.parts.flatMap((part) => (part.type === 'text' ? part.text : [])).join('\n\n')
  const again = options.trigger === 'regenerate-message' || options.messageId === message.id
  const replaces = again ? await findRun(session, message.id) : undefined
  const last = options.messages.findLast((other) => other.role === 'assistant')
  // An approval that the user has walked past would hold the queue until it expired.
  const passed = last?.parts.some((part) => isToolUIPart(part) && part.state === 'approval-requested')
  const { run } = session.getSnapshot()
  if (replaces && isActive(run)) await session.cancel(run.runId)
  else if (last && passed) session.cancel(runOfReply(last.id)).catch(() => {})
  const { runId, seq } = await session.prompt(text, {
    runId: newRunId(message.id),
    replaces,
    context: options.body,
  })
  return streamRun(session, runId, { signal: options.abortSignal, seq })
}

/** The latest run of a user's message, if it ever had one. */
async function findRun(session: Session, messageId: string) {
  await session.ready()
  for (;;) {
    const { nodes, hasMore } = session.getSnapshot()
    const found = nodes.findLast((node) => userMessageId(node.runId) === messageKey(messageId))
    if (found || !hasMore) return found?.runId
    await session.loadOlder()
  }
}

/** Sends the answers that an assistant message holds, and goes on with that message. */
async function answer(session: Session, shown: UIMessage, { abortSignal, body }: SendOptions) {
  const answered: string[] = []
  for (const part of shown.parts) {
    if (!isToolUIPart(part) || part.state !== 'approval-responded') continue
    const { id, approved, reason } = part.approval
    const { values } = (body ?? {}) as { values?: Record<string, unknown> }
    await session.approve(id, approved, { reason, value: values?.[id] })
    answered.push(id)
  }
  return streamRun(session, runOfReply(shown.id), { signal: abortSignal, shown, answered })
}
