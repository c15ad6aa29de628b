import { type HoldfastError, refusal } from './errors.js'
import type { Attachment, Link, Sink } from './links/link.js'
import { createProjection, prepend } from './projection.js'
import type { SessionEvent } from './protocol.js'
import type { View } from './view.js'

/** How a session is opened. */
export interface SessionOptions {
  /** How many runs to open with, and to add at each `loadOlder()`. 20 by default; `Infinity` for all. */
  window?: number
  /** A saved snapshot to go on from, so that only the tail is fetched. */
  snapshot?: View & { readonly hasMore?: boolean }
}

/** The largest `limit` that `history` takes. */
const maxPage = 1000

/** Holds a window of one session's log, folded, and keeps it free of holes. */
export function createLog(
  sessionId: string,
  { window = 20, snapshot }: SessionOptions,
  link: Link,
  changed: () => void,
  onEvent?: (event: SessionEvent) => void,
) {
  let projection = createProjection(snapshot)
  let hasMore = snapshot?.hasMore ?? !!snapshot?.firstSeq
  let attachment: Attachment | undefined
  /** The log's last seq when the server last answered a resume. */
  let head = Infinity
  /** A resume was sent for a hole, and no event has filled it yet. */
  let repairing = false
  let error: HoldfastError | undefined
  let epoch = 0
  let paging: Promise<void> | undefined

  function repair() {
    repairing = true
    attachment?.resume()
  }

  function restart(lastSeq: number, older: boolean) {
    projection = createProjection({ lastSeq })
    hasMore = older
    repairing = false
  }

  const sink: Sink = {
    cursor() {
      const { lastSeq, lastTime } = projection.snapshot()
      return {
        after: lastSeq,
        afterTime: lastTime,
        window: window < Infinity ? window : undefined,
        compact: true,
      }
    },
    receive(frame) {
      switch (frame.type) {
        case 'events':
          for (const event of frame.events) {
            const result = projection.apply(event)
            if (result === 'applied') {
              repairing = false
              onEvent?.(event)
            } else if (result === 'gap' && !repairing) {
              repair()
            }
          }
          break
        case 'pong':
          // With no head the server has no cursor for this session: the resume was refused.
          if (error ? error.retry : (frame.head ?? -1) > projection.snapshot().lastSeq) repair()
          return
        case 'ack':
          head = frame.head
          error = undefined
          // A head behind the view means another log, and a reset follows.
          if (head < projection.snapshot().lastSeq) projection = createProjection()
          break
        case 'reset':
          restart(frame.after, frame.hasMore)
          if (frame.reason !== 'window') epoch++
          if (frame.reason === 'deleted') head = frame.after
          break
        case 'error':
          error = refusal(frame)
      }
      changed()
    },
  }

  async function page() {
    let current = projection
    let events: SessionEvent[] = []
    while (hasMore) {
      const before = events[0] ? (events[0].from ?? events[0].seq) : current.snapshot().firstSeq
      const limit = Math.min(window, maxPage)
      const answer = await link.send({ type: 'history', sessionId, before, limit, compact: true })
      if (projection !== current) return
      events = answer.events.concat(events)
      const cut = events.findIndex((event) => event.type === 'run.started')
      if (cut < 0 && answer.hasMore) continue
      const view = current.snapshot()
      // Retention may remove a run between two of its pages, and half a run is not shown.
      const whole = !answer.hasMore && events[0]?.type.startsWith('run.')
      projection = current = createProjection(
        prepend(whole ? events : cut < 0 ? [] : events.slice(cut), view),
      )
      hasMore = answer.hasMore
      changed()
      // A page can hold nothing but replaced runs.
      if (current.snapshot().nodes.length > view.nodes.length) return
      events = events.slice(0, cut)
    }
  }

  return {
    read() {
      const view = projection.snapshot()
      return { ...view, hasMore, synced: view.lastSeq >= head, epoch, error }
    },
    attach() {
      attachment ??= link.attach(sessionId, sink)
    },
    detach() {
      attachment?.detach()
      attachment = error = undefined
      head = Infinity
      epoch++
    },
    /** Forgets all that it holds, since it belongs to another user. */
    clear() {
      restart(-1, false)
      error = undefined
      head = Infinity
      epoch++
    },
    loadOlder() {
      paging ??= page().finally(() => {
        paging = undefined
      })
      return paging
    },
  }
}
