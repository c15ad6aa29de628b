import type { Command, ErrorFrame } from './protocol.js'
import type { Snapshot } from './session.js'

/**
 * A refusal by the server, or a failure to reach it. Beside the protocol's codes, `code` can be
 * `bad_options`, `closed`, `user_changed`, or `cancelled` for a prompt that left the outbox unsent.
 */
export class HoldfastError extends Error {
  override name = 'HoldfastError'
  declare readonly code: string
  /** Whether the same request may succeed later. */
  declare readonly retry: boolean
  /** With the code `refused`: the back end's own code, such as `quota`. */
  declare readonly reason?: string
  /** In a snapshot: another page's command that was refused, whose text would otherwise be lost. */
  declare readonly command?: Command

  constructor(code: string, message: string, retry = false, reason?: string) {
    super(message)
    this.code = code
    this.retry = retry
    if (reason) this.reason = reason
  }
}

/** Turns an error frame into an error. */
export const refusal = ({ code, message, retry, reason }: Omit<ErrorFrame, 'type'>) =>
  new HoldfastError(code, message, retry, reason)

/** The error of a command that has no connection, or lost it before the answer came. */
export const disconnected = () => new HoldfastError('unavailable', 'not connected', true)

/** The error of a client that has no token for a server that wants one. */
export const tokenRequired = () => new HoldfastError('unauthorized', 'the server requires a token', true)

/** The error of whatever is asked of a closed client. */
export const closedError = () => new HoldfastError('closed', 'the client is closed')

/** The error of what was asked for a user who is no longer the one logged in. */
export const userChanged = () => new HoldfastError('user_changed', 'another user logged in')

/** The error of a command that was taken back before its answer. */
export const withdrawnError = () => new HoldfastError('cancelled', 'withdrawn before it was answered')

/** Why a view will never catch up, if that is so. The refusal of another page's command is no such cause. */
export function fatalError({ connection, error }: Snapshot) {
  if (connection === 'closed') return error ?? closedError()
  return error && !error.retry && !error.command ? error : undefined
}

/** Browsers hide why a connection failed, so this names each usual cause. */
export const unreachable = (url: string) =>
  new HoldfastError(
    'unavailable',
    `cannot reach ${url}: check the URL, the network and the server's --allow-origin`,
    true,
  )

/** Runs the application's code. What it throws is logged, and harms nothing else. */
export function guard<Result>(run: () => Result): Result | undefined {
  try {
    return run()
  } catch (error) {
    console.error(error)
  }
}
