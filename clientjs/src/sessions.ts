import { HoldfastError, unreachable } from './errors.js'
import { query, request, sessionPath } from './http.js'
import { baseOf, type GatewayOptions, tokenOf } from './options.js'
import type { SessionRow } from './protocol.js'

/** The sessions of the user's space. Each call is one HTTP request, and rejects with a HoldfastError. */
export interface Sessions {
  /** One page, newest first. Pass a page's `next` as `cursor` to get the one after it. */
  list(page?: { limit?: number; cursor?: string }): Promise<{ sessions: SessionRow[]; next?: string }>
  get(sessionId: string): Promise<SessionRow>
  rename(sessionId: string, title: string): Promise<SessionRow>
  /** Cancels the session's runs and erases it. */
  delete(sessionId: string): Promise<void>
}

/** Manages sessions. It takes the options of `createClient`, and needs no connection. */
export function createSessions(options: GatewayOptions): Sessions {
  const host = { base: () => baseOf(options), fetch: options.fetch }

  async function call(path: string, init?: RequestInit, refresh = false): Promise<never> {
    try {
      const response = await request(host, await tokenOf(options, refresh), path, init)
      return (response.status === 204 ? undefined : await response.json()) as never
    } catch (error) {
      // Something other than the gateway answered, such as a page's own index.html.
      if (!(error instanceof HoldfastError)) throw unreachable(host.base())
      const renewable = !refresh && typeof options.token === 'function'
      if (!renewable || error.code !== 'unauthorized') throw error
      return call(path, init, true)
    }
  }
  return {
    list: (page = {}) => call(`sessions${query(page)}`),
    get: async (id) => call(sessionPath(id)),
    rename: async (id, title) => call(sessionPath(id), { method: 'PATCH', body: JSON.stringify({ title }) }),
    delete: async (id) => call(sessionPath(id), { method: 'DELETE' }),
  }
}
