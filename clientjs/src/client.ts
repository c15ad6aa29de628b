import { closedError, guard, type HoldfastError, userChanged } from './errors.js'
import { claimedUser } from './ids.js'
import { type LinkFactory, type LinkHost, type LinkState, userOf, type WebSocketClass } from './links/link.js'
import { socketLink } from './links/socket.js'
import type { SessionOptions } from './log.js'
import { baseOf, type GatewayOptions, tokenOf } from './options.js'
import { createOutbox, type OutboxStorage } from './outbox.js'
import type { SessionEvent } from './protocol.js'
import { createSession, type Session, type SessionHost } from './session.js'

/** How to reach the gateway. */
export interface ClientOptions extends GatewayOptions {
  /** Keeps unsent commands across a reload. Without it they are held in memory. */
  storage?: OutboxStorage
  /** With a cookie or an opaque token: who is logged in, so that their stored commands show while offline. */
  user?: { sub: string; space?: string }
  /** `socketLink` by default. See also `/sse` and `/tabs`. */
  link?: LinkFactory
  /** For a runtime that has no WebSocket of its own, such as Node 20. */
  WebSocket?: WebSocketClass
  /** How often a socket is pinged, and how long it has to answer. 15,000 by default. */
  heartbeatMs?: number
  /** Sees each event of each subscribed session as it is applied. For logs and debugging. */
  onEvent?(event: SessionEvent): void
}

/** One user's connection to one gateway. */
export interface Client {
  /** The session of that id: the same object while it is in use. Options count only the first time. */
  session(sessionId: string, options?: SessionOptions): Session
  /** Drops the connection and makes a new one, asking for the token again. Call it after a login. */
  reconnect(): void
  /**
   * Disconnects, empties all views and rejects unanswered commands. Call it after a logout.
   * Runs go on, and stored commands stay stored for their user.
   */
  close(): void
  /** What `createSessionList` and `createFiles` build on. It may change in any version. */
  readonly internal: {
    options: GatewayOptions
    host: SessionHost
    /** Who is logged in, if that is known. */
    user(): string | undefined
    /** Aborts when the client closes or the user changes, with that error. A new one then takes its place. */
    login: AbortController
    tellLists?(news: 'changed' | 'clear'): void
  }
}

/** Makes a client. It does nothing until a session is subscribed to or sent a command. */
export function createClient(options: ClientOptions): Client {
  const { token, storage, onEvent } = options
  // Weak, so that a process which visits many sessions does not keep all their views.
  const handles = new Map<string, WeakRef<ReturnType<typeof createSession>>>()
  let state: LinkState = { connection: 'connecting' }
  /** Counts the calls of `reconnect` and `close`. After each, the user may be another one. */
  let logins = 0
  let user: string | undefined
  /** The user that the latest token names. Unlike the server's word, it is known offline. */
  let claimed: string | undefined

  function tellAll(news: 'changed' | 'clear') {
    for (const [sessionId, handle] of handles) {
      if (handle.deref()) handle.deref()?.[news]()
      else handles.delete(sessionId)
    }
    internal.tellLists?.(news)
  }

  /** Ends all that belongs to the present user. */
  function endLogin(error: HoldfastError) {
    const { login } = internal
    internal.login = new AbortController()
    outbox.abandon(error)
    tellAll('clear')
    login.abort(error)
  }

  function setUser(next: string) {
    if (next === user) return
    if (user !== undefined) {
      endLogin(userChanged())
      // The open connection is the last user's.
      if (state.connection === 'open') link.connect()
    }
    user = next
    outbox.adopt(next)
  }

  /** Set in the storage once the server has named a user whom the page could not. */
  const loginKey = () => `holdfast-login ${host.base()}`

  /** Works out the user before the server can say, so that their stored commands show at once. */
  function identify(value?: string) {
    claimed = claimedUser(value, options.space)
    if (claimed) return setUser(claimed)
    if (user !== undefined) return
    // After a `reconnect`, the option may name the last user.
    if (options.user && logins < 2) setUser(userOf({ space: `user:${options.user.sub}`, ...options.user }))
    else if (!value && !guard(() => storage?.getItem(loginKey()))) outbox.adopt('')
  }

  const host: LinkHost = {
    ...options,
    base: () => baseOf(options),
    renewable: typeof token === 'function',
    heartbeatMs: options.heartbeatMs ?? 15_000,
    async token(refresh) {
      const login = logins
      const value = await tokenOf(options, refresh)
      if (login === logins) identify(value)
      return value
    },
    onState(next) {
      if (next.user !== undefined) {
        setUser(claimed ?? next.user)
        guard(() => storage?.[user && !claimed ? 'setItem' : 'removeItem'](loginKey(), '1'))
      }
      if (next.connection === 'closed') {
        // Whoever comes next must not see the last user's data while their own token is on its way.
        endLogin(next.error ?? closedError())
        user = undefined
      }
      state = next
      tellAll('changed')
      // After the link has resumed its sessions, or a prompt would attach them at the wrong place.
      queueMicrotask(outbox.flush)
    },
  }
  const link = (options.link ?? socketLink)(host)
  const outbox = createOutbox({
    send: link.send,
    isOpen: () => state.connection === 'open',
    changed: (command, ack) => handles.get(command.sessionId)?.deref()?.changed(command, ack),
    storage,
    prefix: () => `holdfast ${host.base()} `,
  })

  function reconnect() {
    logins++
    link.connect()
  }

  const sessionHost: SessionHost = {
    link,
    outbox,
    state: () => state,
    start: () => logins || reconnect(),
    async submit(command) {
      sessionHost.start()
      if (state.connection === 'closed') throw state.error ?? closedError()
      return outbox.add(command)
    },
    onEvent: onEvent && ((event) => guard(() => onEvent(event))),
  }

  const internal: Client['internal'] = {
    options,
    host: sessionHost,
    user: () => user,
    login: new AbortController(),
  }

  return {
    internal,
    session(sessionId, sessionOptions = {}) {
      let handle = handles.get(sessionId)?.deref()
      if (!handle) {
        handle = createSession(sessionId, sessionOptions, sessionHost)
        handles.set(sessionId, new WeakRef(handle))
        if (!logins && typeof token !== 'function') guard(() => identify(token))
      }
      return handle.session
    },
    reconnect,
    close() {
      logins++
      link.close()
    },
  }
}
