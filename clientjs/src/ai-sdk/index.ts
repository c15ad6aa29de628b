import { type ChatTransport, isToolUIPart, type UIMessage } from 'ai'
import type { Client } from '../client.js'
import { HoldfastError } from '../errors.js'
import type { PromptOptions, ToolDeclaration } from '../protocol.js'
import { awaitsClient } from '../tools.js'
import { isActive } from '../view.js'
import { type FileSession, withFiles } from './files.js'
import { runOfReply, toMessages, userMessage, userMessageId } from './messages.js'
import { sendPrompt } from './prompt.js'
import { replacing, runsOf } from './replace.js'
import { streamRun } from './stream.js'
import { sendOutputs } from './tools.js'
import { uploadsOf } from './uploads.js'

export { runOfReply } from './messages.js'
export { claimedOnToolCall, type ToolCallOptions } from './tools.js'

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

/** The options of `createChatTransport`. */
export interface ChatTransportOptions {
  /** Who answers. A function is asked for each prompt. `sendMessage(message, { metadata: { agent } })` wins over it. */
  agent?: string | ((chatId: string) => string | undefined)
  /** The page's tools, which each prompt declares. An AI SDK route's tools without `execute` need no declaring. */
  tools?: readonly ToolDeclaration[]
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
  { agent, tools }: ChatTransportOptions = {},
): HoldfastTransport<Message> {
  /** The run that a chat was loaded in the middle of. It is resumed even if it has ended since. */
  const unfinished = new Map<string, string>()
  /** The runs that each chat has shown, from when it was loaded or resumed. */
  const shownRuns = new Map<string, Set<string>>()

  /** Keeps a session subscribed while `use` runs, so that its view stays current. */
  async function holding<Result>(chatId: string, use: (session: FileSession) => Promise<Result>) {
    const session = withFiles(client, client.session(chatId), () => false)
    const release = session.subscribe(() => {})
    try {
      return await use(session)
    } finally {
      release()
    }
  }

  return {
    resumeStreamIsReplay: true,

    sendMessages: (options) =>
      holding(options.chatId, (session) => {
        unfinished.delete(options.chatId)
        const named = options.messages.find((message) => message.id === options.messageId)
        const message = (options.trigger === 'submit-message' && named) || options.messages.at(-1)
        if (!message) throw new HoldfastError('bad_frame', 'there is no message to send')
        if (message.role === 'assistant') return answer(session, message, options)
        const chosen =
          (options.metadata as { agent?: string } | undefined)?.agent ??
          (typeof agent === 'function' ? agent(options.chatId) : agent)
        return prompt(session, message, options, { agent: chosen, tools }, shownRuns.get(options.chatId))
      }),

    reconnectToStream: ({ chatId, abortSignal }) =>
      holding(chatId, async (session) => {
        const view = await session.ready()
        const { run } = view
        const runId = unfinished.get(chatId) ?? (isActive(run) ? run.runId : undefined)
        if (!abortSignal?.aborted) unfinished.delete(chatId)
        const shown = shownRuns.get(chatId) ?? runsOf(view)
        shownRuns.set(chatId, runId ? shown.add(runId) : shown)
        return runId ? streamRun(session, runId, { signal: abortSignal }) : null
      }),

    async loadMessages(chatId) {
      const view = await withFiles(client, client.session(chatId)).ready()
      const { run, nodes, queued, pending } = view
      shownRuns.set(chatId, runsOf(view))
      // With no run active, the reply to wait for is that of a prompt which the last page left behind.
      const next = isActive(run) ? undefined : (queued[0] ?? pending[0])
      const runId = isActive(run) ? run.runId : next?.runId
      if (runId) unfinished.set(chatId, runId)
      else unfinished.delete(chatId)
      const messages = toMessages(nodes)
      if (next) messages.push(userMessage(userMessageId(next.runId), next))
      return messages as Message[]
    },

    async cancel(chatId) {
      await uploadsOf(client, client.session(chatId)).cancel()
    },
  }
}

/** Sends a user's message: a new one, an edited one, or one whose reply is to be made again. */
async function prompt(
  session: FileSession,
  message: UIMessage,
  options: SendOptions,
  fields: PromptOptions,
  shown?: Set<string>,
) {
  const again = options.trigger === 'regenerate-message' || options.messageId === message.id
  const edit = again ? await replacing(session, message.id, shown) : {}
  const last = options.messages.findLast((other) => other.role === 'assistant')
  const awaited = session.getSnapshot().nodes.filter(awaitsClient)
  // An approval or a page's call that the user has walked past would hold the queue until it expired.
  const passed = last?.parts
    .filter(isToolUIPart)
    .some(
      ({ state, toolCallId }) =>
        state === 'approval-requested' ||
        (state === 'input-available' && awaited.some(({ callId }) => callId === toolCallId)),
    )
  if (!edit.replaces && last && passed) session.cancel(runOfReply(last.id)).catch(() => {})
  const { runId, seq } = await sendPrompt(session, message, { ...edit, ...fields, context: options.body })
  shown?.add(runId)
  return streamRun(session, runId, { signal: options.abortSignal, seq })
}

/** Sends the answers that an assistant message holds, and goes on with that message. */
async function answer(session: FileSession, shown: UIMessage, { abortSignal, body }: SendOptions) {
  const answered: string[] = []
  for (const part of shown.parts) {
    if (!isToolUIPart(part) || part.state !== 'approval-responded') continue
    const { id, approved, reason } = part.approval
    const { values } = (body ?? {}) as { values?: Record<string, unknown> }
    await session.approve(id, approved, { reason, value: values?.[id] })
    answered.push(id)
  }
  answered.push(...(await sendOutputs(session, shown)))
  // With `lastAssistantMessageIsCompleteWithToolCalls`, useChat would send a reply that ends in a route's call for ever.
  const ofRoute = shown.parts.some((part) => isToolUIPart(part) && !part.providerExecuted)
  if (ofRoute && !answered.length && !isActive((await session.ready()).run)) {
    throw new HoldfastError('bad_frame', 'the run has ended: further steps must run in the agent')
  }
  return streamRun(session, runOfReply(shown.id), { signal: abortSignal, shown, answered })
}
