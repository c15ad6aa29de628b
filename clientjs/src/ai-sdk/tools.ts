import { type ChatInit, isToolUIPart, type UIMessage } from 'ai'
import type { HoldfastError } from '../errors.js'
import type { Session } from '../session.js'
import { answerCall, awaitsClient, runCall, type ToolResult, takeCalls } from '../tools.js'
import { partsOf } from './parts.js'

/** Says which calls `onToolCall` is not for. */
export interface ToolCallOptions {
  /** The tools that a person answers. They are claimed only by `addToolOutput`, so any tab can, also after a reload. */
  manualTools?: readonly string[]
}

type Called = { toolCall: { toolCallId: string; toolName: string } }

/**
 * Wraps an `onToolCall`, so that it hears only of calls for a page, and of each in one tab and once.
 * If it throws, that is the call's result.
 */
export function claimedOnToolCall<Call extends Called>(
  session: Session,
  onToolCall: (call: Call) => unknown,
  { manualTools }: ToolCallOptions = {},
): (call: Call) => void {
  // It does not wait, since useChat reads nothing more of the stream until it has returned.
  return (call) => {
    if (manualTools?.includes(call.toolCall.toolName)) return
    runCall(session, call.toolCall.toolCallId, async () => void (await onToolCall(call)))
  }
}

/** How a chat runs the page's tools. */
export type ToolHandling<Message extends UIMessage = UIMessage> = ToolCallOptions &
  Pick<ChatInit<Message>, 'onToolCall'>

/** Whether the chat runs a tool without the user. */
export const isAutomatic = ({ onToolCall, manualTools }: ToolHandling, name: string) =>
  !!onToolCall && !manualTools?.includes(name)

/** Calls the latest `onToolCall` for each call that this page is granted, until the result is called. */
export const handleCalls = (session: Session, handling: () => ToolHandling) =>
  takeCalls(
    session,
    ({ name }) => isAutomatic(handling(), name),
    async (call) => {
      const [toolCall] = partsOf([call]).flatMap((part) => (part.form === 'tool' ? part.chunks : []))
      await handling().onToolCall?.({ toolCall: toolCall as never })
      return undefined
    },
  )

/** The result in a tool's part, or in what `addToolOutput` was given. */
export const resultOf = ({
  state,
  output,
  errorText,
}: {
  state?: string
  output?: unknown
  errorText?: string
}): ToolResult => (state === 'output-error' ? { error: errorText ?? '' } : { output })

/** Sends the outputs that `addToolOutput` has put into a message, and gives the ids of their calls. */
export async function sendOutputs(session: Session, { parts }: UIMessage): Promise<string[]> {
  const waiting = (await session.ready()).nodes.filter(awaitsClient).map((node) => node.callId)
  const sent = parts.filter(isToolUIPart).map(async (part) => {
    if (!waiting.includes(part.toolCallId) || !part.state.startsWith('output-')) return []
    await answerCall(session, part.toolCallId, resultOf(part)).catch((error: HoldfastError) => {
      // Another tab runs it, and the reply goes on with that one's result.
      if (error.code !== 'conflict') throw error
    })
    return part.toolCallId
  })
  return (await Promise.all(sent)).flat()
}
