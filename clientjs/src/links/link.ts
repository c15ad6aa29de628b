import type { HoldfastError } from '../errors.js'
import type { Acks, Command, Cursor, Hello, SessionFrame } from '../protocol.js'

/** `reconnecting` means that the client keeps trying; `closed`, that it has stopped. */
export type Connection = 'connecting' | 'open' | 'reconnecting' | 'closed'

/** What a link reports of itself. */
export interface LinkState {
  connection: Connection
  /** Why the latest attempt to connect failed. */
  error?: HoldfastError
  /** When open: who the server takes the user for. It is empty on a server with no login. */
  user?: string
}

/** The part of a WebSocket class that the client needs. The browser's has it, and so has `ws`. */
export type WebSocketClass = new (
  url: string,
  protocol: string,
) => { send(text: string): void; close(): void }

/** A sink that is attached under this id, which no session can have, gets the frames of a watch. */
export const listId = '/watch'

/** What the client lends to a link. */
export interface LinkHost {
  /** The gateway's `http:` or `https:` URL with a final slash. Throws if the one given is not valid. */
  base(): string
  /** The user's token, if any. `refresh` says that the last one was refused or is about to expire. */
  token(refresh: boolean): Promise<string | undefined>
  /** Whether asking again can give another token. */
  renewable: boolean
  /** The space that an admin acts in. Each request names it. */
  space?: string
  heartbeatMs: number
  WebSocket?: WebSocketClass
  fetch?(url: string, init: RequestInit): Promise<Response>
  /** Must hear `open` before any sink is asked for its cursor. */
  onState(state: LinkState): void
}

/** The reader of one session. */
export interface Sink {
  /** Where it stands now. The link asks each time that it resumes. */
  cursor(): Cursor
  receive(frame: SessionFrame): void
}

/** A sink's hold on its session. */
export interface Attachment {
  /** Moves the server's cursor to the sink's. */
  resume(): void
  detach(): void
}

/** A way to the gateway that keeps itself connected. */
export interface Link {
  /** Sends a command once. Rejects with `unavailable` if the link is not open, or drops meanwhile. */
  send<Sent extends Command>(command: Sent): Promise<Acks[Sent['type']]>
  /** Feeds a sink from its cursor, now and after each reconnect. A session has one sink at a time. */
  attach(sessionId: string, sink: Sink): Attachment
  /** Drops the connection, if there is one, and makes a new one. A new link is idle until this call. */
  connect(): void
  close(): void
}

/** Makes a link. It is the value of the client's `link` option. */
export type LinkFactory = (host: LinkHost) => Link

/** The `user` of a link's state. */
export const userOf = ({ auth, sub, space }: Partial<Hello>) =>
  auth === 'none' ? '' : JSON.stringify([sub, space])

/** Keeps a link's sinks. `resume` and `leave` tell the other side, and do nothing while the link is down. */
export function createSinks(
  resume: (sessionId: string, sink: Sink) => void,
  leave: (sessionId: string) => void,
) {
  const sinks = new Map<string, Sink>()
  const attach: Link['attach'] = (sessionId, sink) => {
    sinks.set(sessionId, sink)
    resume(sessionId, sink)
    return {
      resume: () => resume(sessionId, sink),
      detach() {
        sinks.delete(sessionId)
        leave(sessionId)
      },
    }
  }
  const resumeAll = () => {
    for (const entry of sinks) resume(...entry)
  }
  return { sinks, attach, resumeAll }
}
