/** How a message, a sub-agent or a run can end. `superseded` means that a retry replaced it. */
export type Ending = 'completed' | 'cancelled' | 'failed' | 'superseded'
/** How a tool call can end. `unknown` means that a crash hid the outcome. */
export type ToolEnding = 'completed' | 'failed' | 'denied' | 'cancelled' | 'unknown'
/** How an approval can end. */
export type Outcome = 'approved' | 'denied' | 'expired' | 'cancelled'

/** One line of an agent's plan. */
export interface PlanStep {
  text: string
  status: 'pending' | 'in_progress' | 'completed'
}

/** What model calls cost. */
export interface Usage {
  inputTokens: number
  outputTokens: number
  /** The parts of `inputTokens` that the provider read from its cache, and wrote to it. */
  cachedTokens?: number
  cacheWriteTokens?: number
  /** Part of `outputTokens`. */
  reasoningTokens?: number
}

/** What an AI SDK route's stream said beyond an event's own fields, in that stream's terms. */
export type StreamPart = Readonly<Record<string, unknown>>

/** A file as an event describes it. It has a `fileId` if the session holds it, a `url` if it lies elsewhere, and neither if it was not kept. */
export interface FileInfo {
  fileId?: string
  url?: string
  mediaType: string
  name?: string
  bytes?: number
}

/** A file as a prompt names it: by its `fileId`, or by an `https` URL with its `mediaType`. */
export type FileRef = Partial<FileInfo>

/** The `data` of each type of event in protocol version 1. */
export interface EventData {
  'run.queued': { runId: string; text?: string; files?: FileInfo[]; metadata?: unknown }
  'run.started': { runId: string; replaces?: number; agent?: string }
  'message.user': {
    runId: string
    messageId: string
    /** Absent only beside files. */
    text?: string
    files?: FileInfo[]
    by?: string
    joined?: string
    metadata?: unknown
  }
  'message.assistant.started': { runId: string; messageId: string; by?: string }
  'message.assistant.delta': { messageId: string; text: string }
  'message.reasoning.delta': { messageId: string; text: string }
  'message.assistant.completed': { messageId: string; status: Ending; metadata?: unknown }
  'message.retracted': { runId: string; messageId: string }
  /** `client` says that a page must run it. */
  'tool.call': {
    runId: string
    callId: string
    name: string
    args: unknown
    client?: boolean
    part?: StreamPart
  }
  /** A call that was logged as the agent's own turns out to be for a page. */
  'tool.delegated': { runId: string; callId: string }
  'tool.result': {
    callId: string
    status: ToolEnding
    output?: unknown
    truncated?: boolean
    part?: StreamPart
  }
  'approval.requested': {
    runId: string
    approvalId: string
    callId?: string
    prompt?: string
    schema?: unknown
    expiresAt: number
    part?: StreamPart
  }
  'approval.resolved': { approvalId: string; outcome: Outcome; by?: string; reason?: string; value?: unknown }
  'plan.updated': { runId: string; steps: PlanStep[] }
  'subagent.started': { runId: string; subagentId: string; name: string }
  'subagent.completed': { runId: string; subagentId: string; name: string; status: Ending }
  /** A later one with the same `runId`, `name` and `id` updates the node. */
  custom: { runId: string; name: string; id?: string; value: unknown; part?: StreamPart }
  /** It goes with the message that `messageId` names, if that is superseded or retracted. */
  source: { runId: string; messageId?: string; url?: string; title?: string; part?: StreamPart }
  /** With a `callId` it is part of that call's result. It goes with its message as a source does. */
  file: FileInfo & { runId: string; messageId?: string; callId?: string; part?: StreamPart }
  mark: { runId: string; messageId?: string; part: StreamPart }
  'run.recovered': { runId: string; attempt: number }
  /** `attempt` is the number of the coming one, and `retryAt` its start in Unix milliseconds. */
  'run.retrying': { runId: string; attempt: number; code: string; retryAt: number }
  'run.usage': Usage & { runId: string; model: string; estimated?: boolean }
  'run.completed': { runId: string; finishReason?: string }
  'run.cancelled': { runId: string }
  'run.failed': { runId: string; code: string; message: string; reason?: string }
}

/** One entry of a session's log. A newer server may send types that are not listed here. */
export type SessionEvent = {
  [Type in keyof EventData]: {
    sessionId: string
    seq: number
    /** Set on a range of joined deltas: its first seq. `seq` is its last. */
    from?: number
    /** Unix milliseconds. */
    time: number
    type: Type
    data: EventData[Type] & { subagentId?: string }
  }
}[keyof EventData]

/** A tool that a page offers to a run. */
export interface ToolDeclaration {
  /** 1 to 64 of A-Z a-z 0-9 _ - */
  name: string
  description?: string
  /** The JSON Schema of its arguments. */
  schema?: object
}

/** The optional fields of a prompt. */
export interface PromptOptions {
  /** The idempotency key. A random one by default. */
  runId?: string
  /** What to do while another run is active. `queue` by default. */
  ifBusy?: 'queue' | 'reject' | 'interrupt' | 'steer'
  /** The runId from which the conversation is forgotten: an edit or a regeneration. */
  replaces?: string
  /** With `replaces`: the newest run that the user knew of. By default the newest that the session knows of. */
  lastRunId?: string
  /** Files that the session has, or that lie elsewhere. `/files` uploads them. */
  files?: readonly FileRef[]
  /** JSON for the agent. */
  context?: unknown
  /** Tools that a page runs. See `/tools`. */
  tools?: readonly ToolDeclaration[]
  /** Who answers: one of the `agents` in the server's hello. By default the first. */
  agent?: string
  /** JSON that is kept on the user's message, for all who read it. */
  metadata?: unknown
}

/** The optional fields of an answer to an approval. */
export interface ApproveOptions {
  reason?: string
  /** The value that the approval's `schema` asks for. */
  value?: unknown
}

/** A frame that asks something of a session and gets one answer. */
export type Command = { sessionId: string } & (
  | ({ type: 'prompt'; text: string; runId: string } & PromptOptions)
  | { type: 'cancel'; runId: string }
  | ({ type: 'approve'; approvalId: string; approved: boolean } & ApproveOptions)
  | { type: 'claim'; callId: string; claimId: string }
  | { type: 'result'; callId: string; claimId: string; output?: unknown; error?: string }
  | { type: 'history'; before: number; limit?: number; compact?: boolean }
)

/** The acknowledgement of each command. */
export interface Acks {
  prompt: { runId: string; seq: number; duplicate: boolean; queued?: boolean }
  cancel: { runId?: string; cancelled: boolean }
  approve: { outcome: Outcome }
  claim: { granted: boolean }
  result: { status: ToolEnding }
  history: { events: SessionEvent[]; hasMore: boolean }
}

/** The fields of a `resume` frame: where a reader stands. */
export interface Cursor {
  after?: number
  afterTime?: number
  window?: number
  compact?: boolean
}

/** The server's refusal of a frame or a request. */
export interface ErrorFrame {
  type: 'error'
  code: string
  message: string
  retry: boolean
  reason?: string
}

/** The server's greeting. */
export interface Hello {
  type: 'hello'
  auth: 'none' | 'required' | 'accepted'
  sub?: string
  space?: string
  access?: 'read' | 'write' | 'admin'
  /** Those that a prompt may name, the default first. */
  agents?: string[]
  heartbeatMs: number
  limits: { frameBytes: number; fileBytes: number }
}

/** What a link tells a session. `ack` answers a resume; `pong` has the last seq that was sent. */
export type SessionFrame =
  | { type: 'ack'; head: number }
  | { type: 'pong'; head?: number }
  | { type: 'events'; events: SessionEvent[] }
  | { type: 'reset'; after: number; hasMore: boolean; reason: 'window' | 'trimmed' | 'diverged' | 'deleted' }
  | ListFrame
  | { type: 'relist' }
  | ErrorFrame

/** A frame of a watch. It has the session's whole row, unless that was deleted. */
export interface ListFrame {
  type: 'session'
  sessionId: string
  row?: SessionRow
}

/** A row of the session list. */
export interface SessionRow {
  /** In an admin's list of all spaces. */
  space?: string
  sessionId: string
  title: string
  head: number
  status: 'idle' | 'running' | 'waiting'
  /** Unix milliseconds. */
  updatedAt: number
  metadata: Record<string, string>
  /** The run that ended last. */
  lastRun?: { runId: string; outcome: 'completed' | 'cancelled' | 'failed'; code?: string }
  /** For admins: the ids by which agents of one's own know the session. */
  threadIds?: string[]
}
