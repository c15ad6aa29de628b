import { Webhook, WebhookVerificationError } from 'standardwebhooks'
import { HoldfastError } from '../errors.js'
import type { FileInfo, Usage } from '../protocol.js'

/** A prompt that is not stored yet. `space`, `user` and `claims` are verified. */
export interface PromptRequest {
  space: string
  user: string
  claims: Record<string, unknown>
  sessionId: string
  runId: string
  /** The one that the prompt named, or the default. */
  agent: string
  text: string
  files: FileInfo[]
  context: unknown
  metadata: unknown
  /** Users write it, but for the keys that start with `admin.`. */
  sessionMetadata: Record<string, string>
}

/** A no. The client gets `message`, and `code` as its error's `reason`. */
export interface Refusal {
  refuse: { code: string; message: string }
}

/** What to do with a prompt. `{}` takes it as it is. */
export interface PromptAnswer extends Partial<Refusal> {
  /** Who answers. With `null`, nobody does. */
  agent?: string | null
  /** Stored in place of the user's. */
  text?: string
  /** Added to the agent's system prompt, for this run. */
  system?: string
  /** Given to the model before this prompt, in later runs too. */
  note?: string
  /** The only tools that the run is offered. */
  tools?: readonly string[]
}

/** Asks for a user's headers to the `perUser` tool server of that name. */
export interface CredentialsRequest {
  space: string
  user: string
  server: string
}

export interface CredentialsAnswer extends Partial<Refusal> {
  headers?: Record<string, string>
}

interface Delivery {
  /** The same each time that this webhook comes. Store it with what you do. */
  id: string
  /** When it happened, in ISO 8601 and UTC. */
  timestamp: string
  space: string
  sessionId: string
}

export interface RunEnded extends Delivery {
  runId: string
  user: string
  /** Absent if no agent was to answer. */
  agent?: string
  outcome: 'completed' | 'cancelled' | 'failed'
  /** Why it failed. */
  code?: string
  /** The run's totals, with one item for each model. */
  usage: (Usage & { model: string; estimated?: boolean })[]
}

export interface ApprovalRequested extends Delivery {
  runId: string
  user: string
  approvalId: string
  /** Unix milliseconds. */
  expiresAt: number
}

export interface SessionDeleted extends Delivery {
  /** The ids by which agents of one's own may know the session. */
  threadIds: string[]
}

/** A handler for each thing that Holdfast posts. What has none is accepted as it is. */
export interface ReceiverOptions {
  /** The server's `HOLDFAST_HOOK_SECRET`. */
  secret: string | undefined
  onPrompt?(prompt: PromptRequest): PromptAnswer | Promise<PromptAnswer>
  onCredentials?(request: CredentialsRequest): CredentialsAnswer | Promise<CredentialsAnswer>
  onRunEnded?(run: RunEnded): unknown
  onApprovalRequested?(approval: ApprovalRequested): unknown
  onSessionDeleted?(session: SessionDeleted): unknown
}

interface Body {
  type: string
  timestamp: string
  /** As `type` says. */
  data: never
}

/**
 * Makes the route for `--hook-url` and `--webhook-url`. It answers 401 unless Holdfast signed the request.
 * It rejects with what a handler throws, so that the framework answers 500 and the request comes again.
 */
export function createReceiver(options: ReceiverOptions): (request: Request) => Promise<Response> {
  const verifier = verifierOf(options.secret)

  async function answer({ type, timestamp, data }: Body, id: string) {
    const webhook = { ...(data as object), id, timestamp } as never
    if (type === 'prompt' && options.onPrompt) return options.onPrompt(data)
    if (type === 'credentials' && options.onCredentials) return options.onCredentials(data)
    if (type === 'run.ended') await options.onRunEnded?.(webhook)
    if (type === 'approval.requested') await options.onApprovalRequested?.(webhook)
    if (type === 'session.deleted') await options.onSessionDeleted?.(webhook)
    return {}
  }

  return async (request) => {
    const headers = Object.fromEntries(request.headers)
    let body: Body
    try {
      body = verifier.verify(await request.text(), headers) as Body
    } catch (error) {
      if (error instanceof WebhookVerificationError) return new Response(error.message, { status: 401 })
      throw error
    }
    return Response.json(await answer(body, headers['webhook-id'] as string))
  }
}

function verifierOf(secret = '') {
  // As the server does, it takes no key under 24 bytes, and drops the white space around one.
  if (!/^(whsec_)?[A-Za-z\d+/]{32,}={0,2}$/.test(secret.trim())) {
    throw new HoldfastError('bad_options', 'secret must be HOLDFAST_HOOK_SECRET: whsec_ and a key in base64')
  }
  return new Webhook(secret.trim())
}
