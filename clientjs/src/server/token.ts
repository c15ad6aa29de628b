import { SignJWT } from 'jose'
import { HoldfastError } from '../errors.js'

/** Whom a token names, and what it allows. */
export interface TokenOptions {
  /** The server's `HOLDFAST_JWT_SECRET`. */
  secret: string | undefined
  /** The user. */
  sub: string
  /** `user:<sub>` by default. */
  space?: string
  /** `write` by default. An `admin` can act in every space, so keep that token on the server. */
  access?: 'read' | 'write' | 'admin'
  /** The only sessions that it allows. */
  sessions?: readonly string[]
  /** How long it lasts. 900 by default, since a token cannot be revoked. */
  seconds?: number
  /** Further claims, such as `iss` and `aud`. They cannot replace `sub`, `exp` or `holdfast`. */
  claims?: Record<string, unknown>
}

/** The server takes no shorter secret. */
const secretBytes = 32

/** Signs a token for a server that has the same secret. */
export async function signToken(options: TokenOptions): Promise<string> {
  const { secret = '', sub, space, access, sessions, seconds = 900, claims } = options
  // The server drops the white space around its secret too.
  const key = new TextEncoder().encode(secret.trim())
  if (key.length < secretBytes) {
    throw new HoldfastError('bad_options', `secret must be HOLDFAST_JWT_SECRET: ${secretBytes} bytes or more`)
  }
  if (!sub) throw new HoldfastError('bad_options', 'sub must name the user')
  return new SignJWT({ ...claims, sub, holdfast: { space, access, sessions } })
    .setProtectedHeader({ alg: 'HS256', typ: 'JWT' })
    .setExpirationTime(Math.ceil(Date.now() / 1000 + seconds))
    .sign(key)
}
