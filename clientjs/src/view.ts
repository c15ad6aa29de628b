import type { Ending, EventData, FileRef, Outcome, StreamPart, ToolEnding, Usage } from './protocol.js'

/** A place in an AI SDK route's stream, such as the start of a step. The `useChat` transport reads these. */
export interface Mark {
  readonly seq: number
  readonly part: StreamPart
  /** How long the message's text and reasoning were by then. */
  readonly text: number
  readonly reasoning: number
}

interface Base<Kind, Status> {
  /** Unique in the session, and the same live and replayed. */
  readonly id: string
  readonly kind: Kind
  readonly status: Status
  readonly runId: string
  /** The seq and time of the event that made the node. */
  readonly seq: number
  readonly time: number
  /** Set on a sub-agent's node and on all that it made. */
  readonly subagentId?: string
  /** Those in this message, or else those that came after this node. */
  readonly marks?: readonly Mark[]
}

type Data<Type extends keyof EventData> = Readonly<EventData[Type]>

/** A prompt. With `joined`, it steered a run that another prompt began. */
export interface UserNode extends Base<'message.user', 'completed'>, Data<'message.user'> {
  readonly text: string
  /**
   * Set where edits or regenerations replaced earlier turns, with one seq for each, oldest first.
   * `sessions.fork(id, { before: seq })` gives back the conversation as it was then.
   */
  readonly replaced?: readonly number[]
}

/** A message of the agent. */
export interface AssistantNode extends Base<'message.assistant', 'streaming' | Ending> {
  readonly messageId: string
  readonly text: string
  readonly reasoning: string
  /** The author of a message that was written in. */
  readonly by?: string
  readonly metadata?: unknown
}

/** A tool call and, once it has ended, its result. It is `waiting` while its approval is. */
export interface ToolCallNode
  extends Base<'tool-call', 'running' | 'waiting' | ToolEnding>,
    Data<'tool.call'> {
  readonly output?: unknown
  readonly truncated?: boolean
  readonly resultPart?: StreamPart
}

/** A question to the user. Answer it with `session.approve(node.approvalId, …)`. */
export interface ApprovalNode extends Base<'approval', 'waiting' | Outcome>, Data<'approval.requested'> {
  readonly by?: string
  readonly reason?: string
  readonly value?: unknown
}

/** The latest plan of a run or a sub-agent. It ends when its run does. */
export interface PlanNode extends Base<'plan', 'running' | RunEnding>, Data<'plan.updated'> {}

/** A sub-agent. Its own nodes follow it, with the same `subagentId`. */
export interface SubagentNode extends Base<'subagent', 'running' | Ending> {
  readonly subagentId: string
  readonly name: string
}

/** An agent's own data, for the application to draw. */
export interface CustomNode extends Base<'custom', 'completed'>, Omit<Data<'custom'>, 'id'> {
  /** The event's `id`. */
  readonly customId?: string
}

/** A page or a document that the agent drew on. Check the scheme of `url` before you link to it. */
export interface SourceNode extends Base<'source', 'completed'>, Data<'source'> {}

/** A file from the agent or a tool. `/files` downloads it. */
export interface FileNode extends Base<'file', 'completed'>, Data<'file'> {}

/** The end of a run that failed, was cancelled, was refused, or was cut off by the model's token limit. */
export interface NoticeNode extends Base<'notice', RunEnding> {
  readonly code?: string
  readonly message?: string
  readonly reason?: string
  readonly finishReason?: string
}

/** One thing on the page. */
export type ChatNode =
  | UserNode
  | AssistantNode
  | ToolCallNode
  | ApprovalNode
  | PlanNode
  | SubagentNode
  | CustomNode
  | SourceNode
  | FileNode
  | NoticeNode

type RunEnding = 'completed' | 'cancelled' | 'failed'

/** A failed model call, and when it is tried again. With the code `upstream_slow`, one that is still silent. */
export type Retrying = Data<'run.retrying'>

/** The latest run that started. */
export interface Run {
  readonly runId: string
  readonly status: 'running' | 'waiting' | RunEnding
  /** 2 or more once the run has outlived its process. */
  readonly attempt?: number
  /** Set from a model call's failure or long silence until an attempt says something, or the run ends. */
  readonly retrying?: Retrying
  /** Summed over the run's model calls. */
  readonly usage?: Readonly<Usage>
  readonly finishReason?: string
  /** Why it failed. `reason` is the upstream's own code. */
  readonly code?: string
  readonly message?: string
  readonly reason?: string
}

/** A prompt that has not begun to run. */
export interface WaitingPrompt {
  readonly runId: string
  readonly text: string
  readonly files?: readonly FileRef[]
  readonly metadata?: unknown
}

/** What a stretch of a log folds to. It is immutable, and survives JSON. */
export interface View {
  /** The first and last seq that were folded. An empty log has 0 and -1. */
  readonly firstSeq: number
  readonly lastSeq: number
  /** The time of event `lastSeq`, by which the server knows that the log is still the same one. */
  readonly lastTime?: number
  /** The lowest seq that an edit or a regeneration replaced. Older pages are hidden from it on. */
  readonly replacedFrom?: number
  /** The seq of each `run.started` that replaced others, also of those that were replaced in turn. */
  readonly edits?: readonly number[]
  readonly run: Run | null
  /** In log order. A node that did not change keeps its identity, and so does the array. */
  readonly nodes: readonly ChatNode[]
  /** Prompts that the server holds until the active run ends. */
  readonly queued: readonly WaitingPrompt[]
}

/** Whether a run has started and not ended. */
export const isActive = (run: Run | null): run is Run & { status: 'running' | 'waiting' } =>
  run?.status === 'running' || run?.status === 'waiting'
