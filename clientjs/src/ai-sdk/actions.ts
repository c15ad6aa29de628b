import {
  type AbstractChat,
  type ChatRequestOptions,
  convertFileListToFileUIParts,
  generateId,
  type UIMessage,
} from 'ai'
import { HoldfastError } from '../errors.js'
import type { PromptOptions } from '../protocol.js'
import { answerCall } from '../tools.js'
import type { UserNode } from '../view.js'
import { type FileSession, filesOf } from './files.js'
import { userMessageId } from './messages.js'
import { sendPrompt } from './prompt.js'
import type { ChatState } from './state.js'
import { resultOf } from './tools.js'
import type { UploadingOptions } from './uploads.js'

/** What a user can do. Each resolves when the server has answered, and none rejects. */
export interface ChatActions<Message extends UIMessage>
  extends Pick<
    AbstractChat<Message>,
    'sendMessage' | 'regenerate' | 'addToolApprovalResponse' | 'addToolOutput'
  > {
  /** Stops the run that is shown, or else withdraws the next prompt. */
  stop(): Promise<void>
  /** Takes back a message that is `waiting`. */
  withdraw(messageId: string): Promise<void>
  /** Puts older turns in front of `messages`, while the snapshot `hasMore`. */
  loadOlder(): Promise<void>
}

/** What the actions need of their chat. */
interface ActionHost {
  /** What the user sees, which may be a frame behind the session. Actions are about this. */
  shown(): ChatState
  /** The options of each prompt. */
  promptOptions(): PromptOptions
  /** Runs an action, and reports its failure. `typed` is the message that a refusal would lose. */
  attempt(action: () => Promise<unknown>, typed?: UIMessage): Promise<void>
}

/** Turns what a user does in a chat into the session's commands. */
export function createActions(session: FileSession, host: ActionHost): ChatActions<UIMessage> {
  const { shown, attempt } = host
  /** The approvals and calls that the user has answered here. What is shown may still ask for them. */
  const answered = new Set<string>()
  const keyOf = (id: string) => `${shown().current} ${id}`

  function send(message: UIMessage, request: ChatRequestOptions = {}, fields?: UploadingOptions) {
    const options = host.promptOptions()
    const agent = (request.metadata as { agent?: string } | undefined)?.agent ?? options.agent
    const context = options.context ? { ...options.context, ...request.body } : request.body
    return sendPrompt(session, message, { ...options, ...fields, agent, context })
  }

  /** The server refuses this if a run has started that the user has not seen. */
  const replacing = (replaces: string): PromptOptions => ({
    replaces,
    lastRunId: shown().snapshot.run?.runId,
    ifBusy: 'interrupt',
  })

  function runOf(messageId?: string) {
    const first = shown().snapshot.nodes.findLast(({ runId }) => userMessageId(runId) === messageId)
    if (!first) throw new HoldfastError('not_found', `no turn begins with the message ${messageId}`)
    return first.runId
  }

  function submit(message: UIMessage, edited?: string, request?: ChatRequestOptions, picked?: FileList) {
    const { waiting, asks, current } = shown()
    const unstarted = waiting.get(edited ?? '')
    const inPlace = edited && !unstarted
    const replaces = inPlace ? runOf(edited) : unstarted?.replaces
    // An approval or a manual tool that the user has typed past would hold the queue until it expired.
    const passed = !edited && asks.some((id) => !answered.has(keyOf(id)))
    const obsolete = passed ? current : unstarted?.runId
    if (obsolete) attempt(() => session.cancel(obsolete))
    return send(inPlace ? { ...message, id: edited } : message, request, {
      ...(replaces && replacing(replaces)),
      files: picked?.length ? readInto(message, picked) : filesOf(message),
    })
  }

  function answer(id: string, action: () => Promise<unknown>) {
    const key = keyOf(id)
    answered.add(key)
    return attempt(() =>
      action().catch((error) => {
        answered.delete(key)
        throw error
      }),
    )
  }

  return {
    async sendMessage(input, request) {
      // useChat sends approvals this way. Here each has left already.
      if (!input) return
      const { text, files, parts, metadata, messageId } = { text: undefined, files: undefined, ...input }
      const [attached, picked] = Array.isArray(files) ? [files] : [[], files]
      const message: UIMessage = {
        id: ('id' in input && input.id) || generateId(),
        role: 'user',
        metadata,
        parts: parts ?? [...attached, ...(text === undefined ? [] : [{ type: 'text' as const, text }])],
      }
      return attempt(() => submit(message, messageId, request, picked), message)
    },

    regenerate: ({ messageId, ...request } = {}) =>
      attempt(async () => {
        const { messages, waiting, snapshot } = shown()
        // One that has not begun will be answered anyway.
        if (waiting.has(messageId ?? messages.at(-1)?.id ?? '')) return
        const end = messageId ? messages.findIndex(({ id }) => id === messageId) + 1 : messages.length
        const joined = snapshot.nodes.flatMap((node) =>
          node.kind === 'message.user' && node.joined ? userMessageId(node.joined) : [],
        )
        const prompt = messages
          .slice(0, end)
          .findLast(({ id, role }) => role === 'user' && !joined.includes(id))
        if (!prompt) throw new HoldfastError('not_found', 'there is no such message to regenerate')
        const runId = runOf(prompt.id)
        // The message has no part for a file that is still loading.
        const { files } = snapshot.nodes.find((node) => node.runId === runId) as UserNode
        await send(prompt, request, { ...replacing(runId), files })
      }),

    addToolApprovalResponse({ id, approved, reason, options }) {
      const { values } = (options?.body ?? {}) as { values?: Record<string, unknown> }
      return answer(id, () => session.approve(id, approved, { reason, value: values?.[id] }))
    },

    addToolOutput: (given) =>
      answer(given.toolCallId, () => answerCall(session, given.toolCallId, resultOf(given))),

    stop: () =>
      attempt(async () => {
        // A prompt that was sent a moment ago has not been drawn yet.
        const runId = shown().current ?? session.getSnapshot().pending[0]?.runId
        if (runId) await session.cancel(runId)
      }),

    withdraw: (messageId) =>
      attempt(async () => {
        const prompt = shown().waiting.get(messageId)
        if (prompt) await session.cancel(prompt.runId)
      }),

    loadOlder: () => attempt(session.loadOlder),
  }
}

/** Reads the files that a user picked, and puts them in front of the message's parts. */
async function readInto(message: UIMessage, picked: FileList) {
  const parts = await convertFileListToFileUIParts(picked).catch(() => {
    throw new HoldfastError('bad_frame', 'a file cannot be read: it is a folder, or has changed')
  })
  message.parts = [...parts, ...message.parts]
  return filesOf(message)
}
