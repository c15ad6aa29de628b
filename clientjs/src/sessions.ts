import { HoldfastError, tokenRequired, unreachable } from './errors.js'
import { query, request, sessionPath } from './http.js'
import { randomId } from './ids.js'
import type { MessageBatch, PlainMessage } from './messages.js'
import { baseOf, type GatewayOptions, tokenOf } from './options.js'
import type { Acks, Hello, SessionRow } from './protocol.js'

/** Picks sessions. All that is given must hold. */
export interface SessionFilter {
  /** `failed` goes by `lastRun`. */
  status?: SessionRow['status'] | 'failed'
  /** An empty value matches sessions without the key. */
  metadata?: Record<string, string | undefined>
}

/** A change to a session. `metadata` is merged, and `null` removes a key. */
export interface SessionEdit {
  title?: string
  metadata?: Record<string, string | null>
}

/** Where to fork: at the newest run, unless `runId` or `before` names another. */
export interface ForkOptions {
  /** The new session's id. A random one by default. */
  sessionId?: string
  /** The last run to keep. It may have been replaced since. */
  runId?: string
  /** A seq from a prompt's `replaced`. The last run to keep is the one that started before it. */
  before?: number
}

type PageQuery = SessionFilter & { limit?: number; cursor?: string }
type Page = { sessions: SessionRow[]; next?: string }

/** The sessions of the user's space. Each call is one HTTP request, and rejects with a HoldfastError. */
export interface Sessions {
  /** One page, newest first. Pass a page's `next` as `cursor` to get the one after it. */
  list(page?: PageQuery): Promise<Page>
  get(sessionId: string): Promise<SessionRow>
  /** Like `update`, but it makes the session if there is none. */
  create(sessionId: string, edit?: SessionEdit): Promise<SessionRow>
  update(sessionId: string, edit: SessionEdit): Promise<SessionRow>
  rename(sessionId: string, title: string): Promise<SessionRow>
  /** Copies the conversation up to a run into a new session, and gives its row. With a `sessionId` it is safe to repeat. */
  fork(sessionId: string, options?: ForkOptions): Promise<SessionRow>
  /** Stops the active run, the one that `runId` names, or with `all` the active run and each queued prompt. */
  cancel(sessionId: string, which?: { runId: string } | { all: boolean }): Promise<Acks['cancel']>
  /** The agents that a prompt may name, the default first. */
  agents(): Promise<string[]>
  /** Cancels the session's runs and erases it. */
  delete(sessionId: string): Promise<void>
  /** The newest messages, oldest first. While there are more, pass the first one's `seq` as `before`. */
  messages(
    sessionId: string,
    page?: { limit?: number; before?: number },
  ): Promise<{ messages: PlainMessage[]; hasMore: boolean }>
  /** For admins: writes messages in, and makes the session if there is none. */
  write(sessionId: string, batch: MessageBatch): Promise<{ runId: string; seq: number; duplicate: boolean }>
  /** For admins: like `list`, but of all spaces, or of the one that it names. */
  listAll(page?: PageQuery & { space?: string }): Promise<Page>
  /** For admins: deletes each session of a space. */
  eraseSpace(space: string): Promise<void>
}

function pageQuery({ metadata = {}, ...rest }: PageQuery) {
  const filters = Object.entries(metadata).map(([key, value]) => [`metadata.${key}`, value])
  return query({ ...rest, ...Object.fromEntries(filters) })
}

/** Manages sessions. It takes the options of `createClient`, and needs no connection. */
export function createSessions(options: GatewayOptions): Sessions {
  const host = { base: () => baseOf(options), fetch: options.fetch, space: options.space }

  async function call(path: string, init?: RequestInit, refresh = false): Promise<never> {
    try {
      // An admin route names its own space, if any.
      const at = path.startsWith('admin/') ? { ...host, space: undefined } : host
      const response = await request(at, await tokenOf(options, refresh), path, init)
      return (response.status === 204 ? undefined : await response.json()) as never
    } catch (error) {
      // Something other than the gateway answered, such as a page's own index.html.
      if (!(error instanceof HoldfastError)) throw unreachable(host.base())
      const renewable = !refresh && typeof options.token === 'function'
      if (!renewable || error.code !== 'unauthorized') throw error
      return call(path, init, true)
    }
  }
  const edit =
    (method: string) =>
    async (id: string, fields: SessionEdit = {}) =>
      call(sessionPath(id), { method, body: JSON.stringify(fields) })
  return {
    list: (page = {}) => call(`sessions${pageQuery(page)}`),
    listAll: (page = {}) => call(`admin/sessions${pageQuery(page)}`),
    eraseSpace: (space) => call(`admin/space${query({ space })}`, { method: 'DELETE' }),
    create: edit('PUT'),
    update: edit('PATCH'),
    get: async (id) => call(sessionPath(id)),
    rename: (id, title) => edit('PATCH')(id, { title }),
    fork: async (id, { sessionId = randomId(), ...at } = {}) =>
      call(`${sessionPath(id)}/fork`, { method: 'POST', body: JSON.stringify({ ...at, sessionId }) }),
    messages: async (id, page = {}) => call(`${sessionPath(id)}/messages${query(page)}`),
    write: async (id, { runId = randomId(), ...batch }) =>
      call(`${sessionPath(id)}/messages`, { method: 'POST', body: JSON.stringify({ ...batch, runId }) }),
    cancel: async (id, which) =>
      call(`${sessionPath(id)}/cancel`, { method: 'POST', body: JSON.stringify({ ...which }) }),
    async agents() {
      const { auth, agents = [] }: Hello = await call('hello')
      if (auth === 'required') throw tokenRequired()
      return agents
    },
    delete: async (id) => call(sessionPath(id), { method: 'DELETE' }),
  }
}
