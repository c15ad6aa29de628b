import type { Client } from './client.js'
import { type HoldfastError, refusal } from './errors.js'
import { backoff } from './links/dialer.js'
import { type Attachment, type Connection, listId } from './links/link.js'
import type { ListFrame, SessionFrame, SessionRow } from './protocol.js'
import { createSessions, type SessionFilter } from './sessions.js'
import { createStore, type Readable } from './store.js'

/** What a live list holds at one moment. */
export interface ListSnapshot {
  /** Newest first. A row is the same object until it changes. */
  sessions: readonly SessionRow[]
  /** Whether the first page has come. */
  ready: boolean
  hasMore: boolean
  connection: Connection
  /** Why the list may be out of date. It tries again by itself if `retry` is set. */
  error?: HoldfastError
}

/** The sessions that pass a filter, kept up to date while it has a subscriber. */
export interface SessionList extends Readable<ListSnapshot> {
  /** Adds a page of older sessions. */
  loadMore(): void
}

/** The filter of a live list, and the size of its pages, which is 50 by default. */
export type ListOptions = SessionFilter & {
  limit?: number
  /** Follows this session alone, however old it is. */
  sessionId?: string
}

/** The snapshot of a list that nobody has subscribed to. */
export const emptyList: ListSnapshot = {
  sessions: [],
  ready: false,
  hasMore: false,
  connection: 'connecting',
}

/** The server's limit for a page. */
const maxPage = 1000
/** All watchers of a server may be told to list again at once, so they spread over this time. */
const relistSpreadMs = 400

const newestFirst = (a: SessionRow, b: SessionRow) =>
  b.updatedAt - a.updatedAt || Number(b.sessionId > a.sessionId) - Number(b.sessionId < a.sessionId)

const passes = (row: SessionRow, { status, metadata = {} }: SessionFilter) =>
  (!status || status === row.status || (status === 'failed' && row.lastRun?.outcome === status)) &&
  Object.entries(metadata).every(
    ([key, value]) =>
      value === undefined || (Object.hasOwn(row.metadata, key) ? row.metadata[key] : '') === value,
  )

/** The pages that have been read. While there is a `cursor`, rows older than `last` are left to the next page. */
interface Pages {
  rows: Map<string, SessionRow>
  cursor?: string
  last?: SessionRow
}

/** Makes a live list of the client's sessions. It uses the client's connection, and gets no event of a session. */
export function createSessionList(client: Client, given: ListOptions = {}): SessionList {
  const { limit = 50, sessionId: only, ...filter } = given
  const { options, host } = client.internal
  const api = createSessions(options)
  const store = createStore(emptyList)
  let pages: Pages | undefined
  let wanted = limit
  /** Set during a load: the changes since it began, which its pages may not have. */
  let heard: Map<string, ListFrame> | undefined
  let error: HoldfastError | undefined
  let failures = 0
  let reloading: ReturnType<typeof setTimeout> | undefined
  let publishing: ReturnType<typeof setTimeout> | undefined
  let subscribers = 0
  let leave: (() => void) | undefined

  function publish() {
    clearTimeout(publishing)
    publishing = undefined
    const { connection, error: linkError } = host.state()
    const sessions = [...(pages?.rows.values() ?? [])].sort(newestFirst)
    store.set({ sessions, ready: !!pages, hasMore: !!pages?.cursor, connection, error: linkError ?? error })
  }

  function apply({ rows, cursor, last }: Pages, { sessionId, row }: ListFrame) {
    if (row && passes(row, filter) && !(cursor && last && newestFirst(row, last) > 0))
      rows.set(sessionId, row)
    else rows.delete(sessionId)
  }

  async function readPage(size: number, cursor?: string): ReturnType<typeof api.list> {
    if (only === undefined) return api.list({ ...filter, limit: size, cursor })
    try {
      const row = await api.get(only)
      return { sessions: passes(row, filter) ? [row] : [] }
    } catch (cause) {
      if ((cause as HoldfastError).code === 'not_found') return { sessions: [] }
      throw cause
    }
  }

  function stopLoading() {
    clearTimeout(reloading)
    reloading = heard = undefined
  }

  /** Reads on from some pages, or all again from the top. What is shown stays until that is done. */
  async function load(from?: Pages) {
    stopLoading()
    const mine = new Map<string, ListFrame>()
    heard = mine
    const next: Pages = { ...from, rows: new Map(from?.rows) }
    try {
      do {
        const size = Math.min(wanted - next.rows.size, maxPage)
        const page = await readPage(size, next.cursor)
        if (heard !== mine) return
        for (const row of page.sessions) next.rows.set(row.sessionId, row)
        next.cursor = page.next
        next.last = page.sessions.at(-1) ?? next.last
      } while (next.cursor && next.rows.size < wanted)
      for (const frame of mine.values()) apply(next, frame)
      pages = next
      failures = 0
      error = undefined
    } catch (cause) {
      if (heard !== mine) return
      error = cause as HoldfastError
      if (error.retry) reloading ??= setTimeout(load, backoff(failures++))
    }
    heard = undefined
    publish()
    if (!error && reloading === undefined) refill()
  }

  function refill() {
    if (pages?.cursor && pages.rows.size < wanted && !heard && reloading === undefined) load(pages)
  }

  const follower: Follower = {
    changed: publish,
    clear() {
      stopLoading()
      pages = error = undefined
      wanted = limit
      publish()
    },
    receive(frame) {
      if (frame.type === 'ack') {
        load()
      } else if (frame.type === 'relist') {
        reloading ??= setTimeout(load, Math.random() * relistSpreadMs)
      } else if (frame.type === 'error') {
        error = refusal(frame)
        publish()
      } else if (frame.type === 'session' && frame.sessionId === (only ?? frame.sessionId)) {
        heard?.set(frame.sessionId, frame)
        if (pages) apply(pages, frame)
        publishing ??= setTimeout(() => {
          publish()
          refill()
        })
      }
    },
  }

  return {
    getSnapshot: store.getSnapshot,
    subscribe(listener) {
      const unsubscribe = store.subscribe(listener)
      if (!subscribers++) leave = follow(client, follower)
      let subscribed = true
      return () => {
        unsubscribe()
        if (subscribed && !--subscribers) {
          leave?.()
          clearTimeout(publishing)
          // It would not hear of a logout, so it keeps nothing of this user's.
          follower.clear()
        }
        subscribed = false
      }
    },
    loadMore() {
      if (!pages?.cursor) return
      wanted = pages.rows.size + limit
      refill()
    },
  }
}

interface Follower {
  receive(frame: SessionFrame): void
  changed(): void
  clear(): void
}

const watches = new WeakMap<object, (follower: Follower) => () => void>()

/** Adds a list to its client's one watch, and gives the function that takes it out. */
function follow({ internal }: Client, follower: Follower) {
  const join = watches.get(internal) ?? createWatch(internal)
  watches.set(internal, join)
  return join(follower)
}

function createWatch(internal: Client['internal']) {
  const { host } = internal
  const followers = new Set<Follower>()
  let attachment: Attachment | undefined
  let watching = false
  let timer: ReturnType<typeof setTimeout> | undefined

  internal.tellLists = (news) => {
    watching &&= host.state().connection === 'open'
    for (const follower of followers) follower[news]()
  }

  function receive(frame: SessionFrame) {
    if (frame.type === 'ack' || frame.type === 'error') {
      watching = frame.type === 'ack'
      clearTimeout(timer)
      if (frame.type === 'error' && frame.retry) timer = setTimeout(() => attachment?.resume(), backoff(3))
    }
    for (const follower of [...followers]) follower.receive(frame)
  }

  return (follower: Follower) => {
    followers.add(follower)
    if (watching) follower.receive({ type: 'ack', head: -1 })
    attachment ??= host.link.attach(listId, { cursor: () => ({}), receive })
    host.start()
    follower.changed()
    return () => {
      followers.delete(follower)
      if (followers.size) return
      clearTimeout(timer)
      attachment?.detach()
      attachment = undefined
      watching = false
    }
  }
}
