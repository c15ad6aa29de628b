import type { UIMessage } from 'ai'
import { HoldfastError } from './errors.js'
import type { ToolDeclaration } from './protocol.js'

/** What Holdfast posts to an AI SDK route. Any further field is from the prompt's `context`, and proves nothing. */
export interface AgentRequest<Message = UIMessage> {
  /** Random for each session. */
  id: string
  messages: Message[]
  /** The agent's `model`. If it has none, a client can set this. */
  model?: string
  holdfast: {
    /** These three are verified. */
    user: string
    space: string
    claims: Record<string, unknown>
    sessionId: string
    runId: string
    sessionMetadata: Record<string, string>
    /** These three are the hook's, for this run. */
    system?: string
    note?: string
    tools?: string[]
    /** Each note of the conversation, by the id of its user message. */
    notes?: Record<string, string>
    /** The page's tools, as the client wrote them. */
    clientTools?: ToolDeclaration[]
  }
}

/** What `streamText` gives, in the AI SDK 6 and 7. */
interface StreamResult {
  toUIMessageStreamResponse(options: { messageMetadata: typeof usageOf }): Response
}

type Reply = Response | StreamResult

/** Holdfast bills a run by this metadata, and estimates without it. */
const usageOf = ({ part }: { part: { type: string; totalUsage?: unknown } }) =>
  part.type === 'finish' ? { usage: part.totalUsage } : undefined

/**
 * Makes a route that answers 401 unless the request has the agent's `key`, which only Holdfast knows.
 * The handler gives a response, or the result of `streamText`, which is sent with its usage.
 */
export function agentRoute<Message = UIMessage>(
  { key }: { key: string | undefined },
  handler: (body: AgentRequest<Message>, request: Request) => Reply | Promise<Reply>,
): (request: Request) => Promise<Response> {
  if (!key?.trim())
    throw new HoldfastError('bad_options', 'key must be the agent’s, as in HOLDFAST_AGENT_KEY')
  const expected = digest(`Bearer ${key.trim()}`)
  return async (request) => {
    // The time that it takes to compare digests tells nothing of the key.
    const given = await digest(request.headers.get('authorization') ?? '')
    if (given !== (await expected)) return new Response('wrong key', { status: 401 })
    const reply = await handler(await request.json(), request)
    return 'toUIMessageStreamResponse' in reply
      ? reply.toUIMessageStreamResponse({ messageMetadata: usageOf })
      : reply
  }
}

async function digest(text: string) {
  return new Uint8Array(await crypto.subtle.digest('SHA-256', new TextEncoder().encode(text))).join()
}
