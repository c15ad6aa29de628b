import type { Cursor, SessionFrame } from '../protocol.js'
import { type Attachment, type Link, listId } from './link.js'

/** One session as the leading tab follows it for all tabs. */
export interface Relay {
  /** Serves a tab from its cursor, in its turn. */
  resume(tab: string, cursor: Cursor): void
  /** Forgets a tab, and says whether it was the last, which ends the relay. */
  leave(tab: string): boolean
  close(): void
}

/**
 * A connection has one cursor for each session, and tabs stand at different places. So the leader
 * lends the cursor to one tab at a time, until that tab has caught up. The server then decides on
 * windows and resets just as it would for that tab alone. Other tabs drop what they have seen.
 */
export function createRelay(
  link: Link,
  sessionId: string,
  deliver: (tabs: string[], frame: SessionFrame) => void,
): Relay {
  const members = new Set<string>()
  /** Tabs whose cursor the server has accepted. Only they may see events. */
  const readers = new Set<string>()
  const waiting = new Map<string, Cursor>()
  let turn: { tab: string; cursor: Cursor; head?: number } | undefined
  /** The tab whose resume was answered last. A reset speaks of its cursor. */
  let answered = ''
  let attachment: Attachment | undefined
  let timer: ReturnType<typeof setTimeout> | undefined

  function next() {
    const [first] = waiting
    if (turn || !first) return
    waiting.delete(first[0])
    turn = { tab: first[0], cursor: first[1] }
    if (attachment) attachment.resume()
    else attachment = link.attach(sessionId, { cursor: () => turn?.cursor ?? {}, receive })
  }

  function endTurn() {
    turn = undefined
    // Not at once: a reset may be right behind the ack, and resuming over SSE would discard it.
    clearTimeout(timer)
    timer = setTimeout(next)
  }

  function reached(seq: number | undefined) {
    if (turn?.head !== undefined && (seq ?? -1) >= turn.head) endTurn()
  }

  function receive(frame: SessionFrame) {
    if (frame.type === 'ack') {
      // With no turn, the link resumed by itself and from the start, which no tab has asked for.
      answered = turn?.tab ?? ''
      if (!turn) return
      turn.head = frame.head
      if (members.has(answered)) readers.add(answered)
      deliver([answered], frame)
      if ((turn.cursor.after ?? -1) === frame.head) endTurn()
    } else if (frame.type === 'reset') {
      deliver(frame.reason === 'deleted' ? [...readers] : [answered], frame)
      reached(frame.reason === 'deleted' ? Infinity : frame.after)
    } else if (frame.type === 'error') {
      deliver(turn && turn.head === undefined ? [turn.tab] : [...readers], frame)
      endTurn()
    } else if (frame.type === 'events') {
      deliver([...readers], frame)
      reached(frame.events.at(-1)?.seq)
    } else if (frame.type === 'pong') {
      deliver([...members], frame)
      reached(frame.head)
    }
  }

  function close() {
    clearTimeout(timer)
    attachment?.detach()
  }

  return {
    resume(tab, cursor) {
      members.add(tab)
      waiting.set(tab, cursor)
      next()
    },
    leave(tab) {
      members.delete(tab)
      readers.delete(tab)
      waiting.delete(tab)
      if (!members.size) close()
      return !members.size
    },
    close,
  }
}

/** Shares one watch. It has no cursor, so a tab that joins is told at once, and reads the list itself. */
export function createListRelay(link: Link, deliver: (tabs: string[], frame: SessionFrame) => void): Relay {
  const members = new Set<string>()
  let attachment: Attachment | undefined
  /** The server's answer to the watch. */
  let answer: SessionFrame | undefined

  function receive(frame: SessionFrame) {
    if (frame.type === 'ack' || frame.type === 'error') answer = frame
    deliver([...members], frame)
  }

  const close = () => attachment?.detach()
  return {
    resume(tab) {
      members.add(tab)
      if (answer?.type === 'ack') deliver([tab], answer)
      else if (answer) attachment?.resume()
      else attachment ??= link.attach(listId, { cursor: () => ({}), receive })
    },
    leave(tab) {
      members.delete(tab)
      if (!members.size) close()
      return !members.size
    },
    close,
  }
}
