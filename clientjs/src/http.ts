import { HoldfastError, refusal, tokenRequired, unreachable } from './errors.js'
import type { Attempt } from './links/dialer.js'
import type { LinkHost } from './links/link.js'
import { inSpace } from './options.js'
import type { Hello } from './protocol.js'

type Host = Pick<LinkHost, 'base' | 'fetch' | 'space'>

/** A session's path below `api/`. Even escaped, an id such as `..` would name another route. */
export function sessionPath(sessionId: string): string {
  if (!/^(?!\.\.?$)[\w.:@-]{1,128}$/.test(sessionId)) {
    throw new HoldfastError(
      'bad_frame',
      'sessionId must be 1 to 128 of A-Z a-z 0-9 . _ : @ - and not . or ..',
    )
  }
  return `sessions/${sessionId}`
}

/** A query string of the fields that are set. */
export const query = (fields: object) => `?${new URLSearchParams(JSON.parse(JSON.stringify(fields)))}`

/** Makes a request below `api/`. Anything but a success is thrown as a HoldfastError. */
export async function request(host: Host, token: string | undefined, path: string, init?: RequestInit) {
  const base = host.base()
  const headers: HeadersInit = token ? { authorization: `Bearer ${token}` } : {}
  const response = await (host.fetch ?? fetch)(inSpace(`${base}api/${path}`, host.space), {
    ...init,
    headers,
  }).catch(() => {
    throw unreachable(base)
  })
  if (response.ok) return response
  const { status } = response
  const body = await response.json().catch(() => undefined)
  if (body?.type === 'error') throw refusal(body)
  // A proxy answered, and not the gateway.
  const code = status === 401 ? 'unauthorized' : status === 413 ? 'too_large' : 'unavailable'
  throw new HoldfastError(code, `${base} answered HTTP ${status}`, status !== 413)
}

/** Asks the gateway who the attempt's token belongs to. */
export async function greet(
  host: Host,
  { token, signal }: Pick<Attempt, 'token' | 'signal'>,
): Promise<Hello> {
  const hello: Hello = await (await request(host, token, 'hello', { signal })).json()
  if (hello.auth === 'required') throw tokenRequired()
  return hello
}
