import { HoldfastError, unreachable } from '../errors.js'
import type { Link, LinkHost } from './link.js'

/** An attempt that is neither accepted nor refused in this time has met a black hole. */
const dialMs = 10_000
/** Only a connection that lasted this long resets the backoff, so a crash loop is not hammered. */
const healthyMs = 5_000
const wakeEvents = ['online', 'offline', 'visibilitychange']

/** The wait after some failures in a row: doubling from 250 ms to 16 s, less up to half as jitter. */
export const backoff = (failures: number) => 125 * 2 ** Math.min(failures, 6) * (1 + Math.random())

/** One try at a connection, and then that connection's life. */
export interface Attempt {
  /** Aborts when the attempt is over. Whatever arrives after that is stale. */
  signal: AbortSignal
  token: string | undefined
  opened(user: string): void
  /** Ends the attempt, unless it is over already. */
  fail(error?: unknown): void
  /** Set by the link: checks that an open connection is still alive. */
  probe?(): void
}

/**
 * The state machine that all links share.
 *
 *     dialing → open → waiting → dialing …, and from any of them → closed
 */
export function createDialer(
  host: LinkHost,
  dial: (attempt: Attempt) => unknown,
): Pick<Link, 'connect' | 'close'> {
  let phase: 'dialing' | 'open' | 'waiting' | 'closed' = 'closed'
  let control: AbortController | undefined
  let current: Attempt
  let timer: ReturnType<typeof setTimeout> | undefined
  let failures = 0
  let refused = false

  function enter(next: typeof phase) {
    phase = next
    clearTimeout(timer)
    if (next !== 'open') control?.abort()
    for (const type of wakeEvents) {
      globalThis[next === 'closed' ? 'removeEventListener' : 'addEventListener']?.(type, wake)
    }
  }

  function wake() {
    if (phase === 'waiting') start()
    else if (phase === 'open') current.probe?.()
  }

  async function start() {
    enter('dialing')
    control = new AbortController()
    const { signal } = control
    const attempt: Attempt = {
      signal,
      token: undefined,
      opened(user) {
        if (signal.aborted) return
        enter('open')
        refused = false
        timer = setTimeout(() => {
          failures = 0
        }, healthyMs)
        host.onState({ connection: 'open', user })
      },
      fail(cause) {
        if (signal.aborted) return
        const error = cause instanceof HoldfastError ? cause : unreachable(host.base())
        // Losing an open connection is routine. It is news only if the next attempt fails too.
        const routine = phase === 'open'
        refused = error.code === 'unauthorized'
        if (!routine && (!error.retry || (refused && !host.renewable))) return close(error)
        enter('waiting')
        timer = setTimeout(start, backoff(failures++))
        host.onState({ connection: 'reconnecting', error: routine ? undefined : error })
      },
    }
    current = attempt
    try {
      host.base()
      timer = setTimeout(attempt.fail, dialMs)
      attempt.token = await host.token(refused)
      if (!signal.aborted) await dial(attempt)
    } catch (error) {
      attempt.fail(error)
    }
  }

  function close(error?: HoldfastError) {
    enter('closed')
    host.onState({ connection: 'closed', error })
  }

  return {
    connect() {
      host.onState({ connection: control ? 'reconnecting' : 'connecting' })
      start()
    },
    close: () => close(),
  }
}
