import { HoldfastError } from './errors.js'

type MaybeToken = string | null | undefined

/** Where the gateway is, and who the user is. */
export interface GatewayOptions {
  /** The gateway, as `ws://host/ws` or `http://host`. In a page it may be relative. */
  url: string | URL
  /**
   * The user's token. A function is called for each connection, and before the token expires.
   * `refresh` tells it that a cached token will not do.
   */
  token?: string | ((need: { refresh: boolean }) => MaybeToken | Promise<MaybeToken>)
  /** For an admin's token: the space to act in, in place of the token's own. */
  space?: string
  /** Makes the HTTP requests. Wrap the global one to add `credentials: 'include'` for a cookie login. */
  fetch?(url: string, init: RequestInit): Promise<Response>
}

/** Checks the `url` option, and gives the gateway's root as an HTTP URL. */
export function baseOf({ url }: GatewayOptions): string {
  try {
    const { protocol, host, pathname } = new URL(url, globalThis.location?.href)
    if (/^(ws|http)s?:/.test(protocol)) {
      return `${protocol.replace('ws', 'http')}//${host}${pathname.replace(/(\/ws)?\/?$/, '/')}`
    }
  } catch {}
  throw new HoldfastError('bad_options', `url "${url}" is not like ws://127.0.0.1:8080/ws`)
}

/** Adds the `space` option to a path. */
export const inSpace = (path: string, space?: string) =>
  space === undefined ? path : `${path}${path.includes('?') ? '&' : '?'}space=${encodeURIComponent(space)}`

/** Reads the `token` option. A token that was pasted or read from a file may end in a newline. */
export async function tokenOf({ token }: GatewayOptions, refresh: boolean) {
  try {
    const given = typeof token === 'function' ? await token({ refresh }) : token
    if (given != null && typeof given !== 'string') {
      throw new TypeError(`a token must be a string or null, but its type is ${typeof given}`)
    }
    return given?.trim()
  } catch (error) {
    throw new HoldfastError('unauthorized', `the token function failed: ${error}`, true)
  }
}
