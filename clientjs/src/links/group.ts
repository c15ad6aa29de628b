import type { HoldfastError } from '../errors.js'
import { randomId } from '../ids.js'
import { lead, lifeLock, type Notice, type Request } from './leader.js'
import type { LinkFactory, LinkHost } from './link.js'

const pingMs = 1_000
/**
 * A leader that misses this many pings in a row is frozen, and loses its lock. Pings are counted
 * and not seconds, so that a follower which was itself asleep does not blame the leader.
 */
const maxMissed = 4

/** `term` grows with each new leader, so that the late words of one that was frozen are ignored. */
type Message = { term: number } & ({ notice: Notice } | { from: string; request: Request })

/** A tab's membership among the tabs of one user. */
export interface Group {
  readonly name: string
  /** Sends to the leader, which may be this tab. */
  ask(request: Request): void
  /** Makes a new connection if this tab holds the shared one. */
  reconnect(): void
  leave(): void
}

/** What a member is told. */
export interface Member {
  hear(notice: Notice, term: number): void
  /** This tab led, and its login no longer fits the group. It has left. */
  expelled(error?: HoldfastError): void
}

/** Joins the tabs that share `name`, and stands in line to lead them. */
export function joinGroup(
  name: string,
  user: string,
  host: LinkHost,
  via: LinkFactory,
  member: Member,
): Group {
  const tab = randomId()
  const channel = new BroadcastChannel(name)
  const membership = new AbortController()
  /** Aborts when this tab gives up its place in the line, or the lead. */
  let candidacy = new AbortController()
  let leader: (ReturnType<typeof lead> & { term: number }) | undefined
  let term = 0
  let missed = 0

  function receive(message: Message) {
    if (membership.signal.aborted) return
    if ('request' in message) {
      const current = message.term === leader?.term || message.request.type === 'ping'
      if (current) leader?.handle(message.from, message.request)
    } else if (message.term >= term) {
      term = message.term
      missed = 0
      if (!('to' in message.notice) || message.notice.to.includes(tab)) member.hear(message.notice, term)
    }
  }

  function post(message: Message) {
    if (membership.signal.aborted) return
    channel.postMessage(message)
    // A channel does not echo, and the leader is a member too.
    queueMicrotask(() => receive(message))
  }

  function stand(steal: boolean) {
    candidacy.abort()
    candidacy = new AbortController()
    leader = undefined
    const { signal } = candidacy
    navigator.locks
      .request(name, steal ? { steal } : { signal }, () => {
        if (signal.aborted) return
        const mine = Math.max(Date.now(), term + 1)
        const resign = (error?: HoldfastError) => {
          leave()
          member.expelled(error)
        }
        leader = {
          ...lead(host, via, user, signal, (notice) => post({ term: mine, notice }), resign),
          term: mine,
        }
        return aborted(signal)
      })
      // The lock was stolen while this tab was frozen.
      .catch(() => signal.aborted || stand(false))
  }

  const ask = (request: Request) => post({ term, from: tab, request })

  const pulse = setInterval(() => {
    if (++missed > maxMissed && !leader) {
      missed = 0
      stand(true)
    }
    ask({ type: 'ping' })
  }, pingMs)

  function leave() {
    clearInterval(pulse)
    membership.abort()
    candidacy.abort()
    leader = undefined
    channel.close()
  }

  channel.onmessage = ({ data }) => receive(data)
  navigator.locks.request(lifeLock(tab), () => aborted(membership.signal))
  stand(false)
  return { name, ask, leave, reconnect: () => leader?.reconnect() }
}

const aborted = (signal: AbortSignal) =>
  new Promise((resolve) => (signal.aborted ? resolve(signal) : signal.addEventListener('abort', resolve)))
