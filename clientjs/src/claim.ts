import { request } from './http.js'
import type { ToolEnding } from './protocol.js'

/** One claim of a tool call. `claimId` makes it safe to send again. */
export interface Claim {
  ticket: string
  call: string
  claimId: string
}

/** Holdfast's answer to a claim. */
export interface Verdict {
  granted: boolean
  result?: { status: ToolEnding; output?: unknown }
}

/** Holdfast answers within 10 seconds. */
export const timeout = 20_000

/** Sends a claim once, with that `fetch` or the global one. Under Node, `#claim` is claim-node.ts instead. */
export async function sendClaim(base: string, { ticket, ...claim }: Claim, fetch?: typeof globalThis.fetch) {
  const init = { method: 'POST', body: JSON.stringify(claim), signal: AbortSignal.timeout(timeout) }
  const response = await request({ base: () => base, fetch }, ticket, 'claim', init)
  return (await response.json()) as Verdict
}
