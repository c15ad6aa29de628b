import type { HoldfastError } from '../errors.js'
import type { Command, Cursor, ErrorFrame, SessionFrame } from '../protocol.js'
import { type LinkFactory, type LinkHost, listId } from './link.js'
import { createListRelay, createRelay, type Relay } from './relay.js'

/** What a tab says to the leader. */
export type Request =
  | { type: 'ping' }
  | { type: 'send'; id: number; command: Command }
  | { type: 'resume'; sessionId: string; cursor: Cursor }
  | { type: 'leave'; sessionId: string }

/** What the leader says. `line` names its present connection, and is missing while it has none. */
export type Notice =
  | { type: 'state'; line?: number; error?: ErrorFrame }
  | { type: 'answer'; to: string[]; id: number; ack?: object; error?: ErrorFrame }
  | { type: 'frame'; to: string[]; sessionId: string; frame: SessionFrame }

/** The name of the lock that a tab holds for as long as it lives. */
export const lifeLock = (tab: string) => `holdfast tab ${tab}`

const frameOf = ({ code, message, retry, reason }: HoldfastError): ErrorFrame => ({
  type: 'error',
  code,
  message,
  retry,
  reason,
})

/**
 * Holds the one real link of a user's tabs, and serves their requests, until `signal` aborts.
 * It calls `resign` when this tab's login can no longer speak for `user`.
 */
export function lead(
  host: LinkHost,
  via: LinkFactory,
  user: string,
  signal: AbortSignal,
  post: (notice: Notice) => void,
  resign: (error?: HoldfastError) => void,
) {
  const relays = new Map<string, Relay>()
  const watched = new Set<string>()
  let state: Notice = { type: 'state' }
  let lines = 0

  const link = via({
    ...host,
    onState({ connection, error, user: actual }) {
      if (signal.aborted) return
      // Tabs ask again on each new connection.
      for (const relay of relays.values()) relay.close()
      relays.clear()
      const open = connection === 'open'
      if (open ? actual !== user : connection === 'closed' || error?.code === 'unauthorized')
        return resign(error)
      state = { type: 'state', line: open ? ++lines : undefined, error: error && frameOf(error) }
      post(state)
    },
  })
  signal.addEventListener('abort', () => {
    for (const relay of relays.values()) relay.close()
    link.close()
  })
  link.connect()

  function leave(tab: string, sessionId: string) {
    if (relays.get(sessionId)?.leave(tab)) relays.delete(sessionId)
  }

  function resume(tab: string, sessionId: string, cursor: Cursor) {
    const deliver = (to: string[], frame: SessionFrame) => post({ type: 'frame', to, sessionId, frame })
    const relay =
      relays.get(sessionId) ??
      (sessionId === listId ? createListRelay(link, deliver) : createRelay(link, sessionId, deliver))
    relays.set(sessionId, relay)
    relay.resume(tab, cursor)
    if (watched.has(tab)) return
    watched.add(tab)
    // A tab that closes says nothing, but its lock comes free.
    const forget = () => {
      watched.delete(tab)
      for (const id of relays.keys()) leave(tab, id)
    }
    navigator.locks.request(lifeLock(tab), { signal }, forget).catch(() => {})
  }

  return {
    reconnect: link.connect,
    handle(tab: string, request: Request) {
      switch (request.type) {
        case 'ping':
          return post(state)
        case 'resume':
          return resume(tab, request.sessionId, request.cursor)
        case 'leave':
          return leave(tab, request.sessionId)
        case 'send': {
          const answer = { type: 'answer' as const, to: [tab], id: request.id }
          link.send(request.command).then(
            (ack) => post({ ...answer, ack }),
            (error) => post({ ...answer, error: frameOf(error) }),
          )
        }
      }
    },
  }
}
