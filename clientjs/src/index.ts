export { type Client, type ClientOptions, createClient } from './client.js'
export { describeNotice, describeRetry } from './describe.js'
export { HoldfastError } from './errors.js'
export type {
  Attachment,
  Connection,
  Link,
  LinkFactory,
  LinkHost,
  LinkState,
  Sink,
  WebSocketClass,
} from './links/link.js'
export { socketLink } from './links/socket.js'
export { createSessionList, type ListOptions, type ListSnapshot, type SessionList } from './list.js'
export type { SessionOptions } from './log.js'
export type { MessageBatch, PlainMessage } from './messages.js'
export type { GatewayOptions } from './options.js'
export type { OutboxStorage } from './outbox.js'
export { installPlugin, type Plugin, type Scope } from './plugins.js'
export { createProjection, type Projection } from './projection.js'
export type {
  Acks,
  ApproveOptions,
  Command,
  Cursor,
  EventData,
  FileInfo,
  FileRef,
  PlanStep,
  PromptOptions,
  SessionEvent,
  SessionFrame,
  SessionRow,
  ToolDeclaration,
  Usage,
} from './protocol.js'
export type { Session, Snapshot } from './session.js'
export {
  createSessions,
  type ForkOptions,
  type SessionEdit,
  type SessionFilter,
  type Sessions,
} from './sessions.js'
export {
  type ChatSlots,
  createSlots,
  type NodeProps,
  type Renderer,
  type SlotOptions,
  type Slots,
} from './slots.js'
export type { Readable, Store } from './store.js'
export * from './view.js'
