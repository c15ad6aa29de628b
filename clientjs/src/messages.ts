import type { FileInfo, FileRef, ToolEnding } from './protocol.js'

/** A message of a conversation as it stands. */
export interface PlainMessage {
  id: string
  runId: string
  /** Those of its first event. */
  seq: number
  time: number
  role: 'user' | 'assistant'
  text: string
  /** The user who sent it, or the author of one that was written in. */
  by?: string
  metadata?: unknown
  files?: FileInfo[]
  reasoning?: string
  /** The tool calls between it and the next message. */
  calls?: {
    callId: string
    name: string
    args: unknown
    status: 'running' | 'waiting' | ToolEnding
    output?: unknown
    truncated?: boolean
    files?: FileInfo[]
  }[]
  sources?: { url?: string; title?: string }[]
  status?: 'streaming' | 'completed' | 'cancelled' | 'failed'
}

/** Messages to write in, which no agent answers. */
export interface MessageBatch {
  /** Makes it safe to send again. A random one by default. */
  runId?: string
  messages: readonly {
    role: 'user' | 'assistant'
    text?: string
    files?: readonly FileRef[]
    /** The token's `sub` by default. */
    by?: string
    metadata?: unknown
  }[]
  /** While a run is active, `reject` (the default) fails as `busy`, and `interrupt` cancels that run. */
  ifBusy?: 'reject' | 'interrupt'
}
