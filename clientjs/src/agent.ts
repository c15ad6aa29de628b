import { sendClaim } from '#claim'
import { HoldfastError } from './errors.js'
import { baseOf } from './options.js'

export { type AgentRequest, agentRoute } from './route.js'

/** Where and for which request the tools claim their calls. */
export interface ClaimOptions {
  /** The request that Holdfast sent to the route. Only its `Holdfast-Ticket` header is read. */
  request: { headers: Headers | Record<string, string | string[] | undefined> }
  /** Holdfast's address, as the route reaches it: `http://host` or `ws://host/ws`. */
  url: string
  /** Sends each claim. The default is `node:http` under Node, and elsewhere the global `fetch`. */
  fetch?: typeof fetch
}

type Execute = (input: unknown, call: { toolCallId: string; abortSignal?: AbortSignal }) => unknown

/** The pauses between tries, in milliseconds. They cover a lost reply or an instance that restarts. */
const pauses = [100, 500, 2000]

/**
 * Gives the same tools, each of which claims its call from Holdfast before it runs. A call that is
 * not granted gives its logged result if it has one, and else throws.
 */
export function claimed<Tools extends Record<string, object>>(tools: Tools, options: ClaimOptions): Tools {
  const entries = Object.entries(tools).map(([name, tool]) => {
    const { execute } = tool as { execute?: Execute }
    if (!execute) return [name, tool]
    const url = baseOf(options)
    const guarded: Execute = async (input, call) => {
      const { granted, result } = await claim(call.toolCallId, { ...options, url }, call.abortSignal)
      if (granted === true) return finalOutput(await execute.call(tool, input, call))
      if (result?.status === 'completed') return result.output
      throw new HoldfastError('conflict', 'the tool did not run: Holdfast did not grant this call')
    }
    return [name, { ...tool, execute: guarded }]
  })
  return Object.fromEntries(entries)
}

async function claim(call: string, { request, url, fetch }: ClaimOptions, abort?: AbortSignal) {
  const ticket = ticketOf(request.headers)
  if (!ticket) throw new HoldfastError('unauthorized', 'the tool did not run: no Holdfast-Ticket came')
  const claimId = crypto.randomUUID()
  for (let tries = 0; ; tries++) {
    try {
      const verdict = await sendClaim(url, { ticket, call, claimId }, fetch)
      abort?.throwIfAborted()
      return verdict
    } catch (cause) {
      const { code = 'unavailable' } = cause instanceof HoldfastError ? cause : {}
      if (code !== 'unavailable' || tries === pauses.length || abort?.aborted) {
        // Users and the model read the message, so the address is only in the cause.
        const why =
          code === 'unavailable'
            ? 'Holdfast did not answer at the url for its claims'
            : `its claim failed as ${code}`
        const error = new HoldfastError(code, `the tool did not run: ${why}`)
        throw Object.assign(error, { cause })
      }
    }
    await new Promise((resolve) => setTimeout(resolve, pauses[tries]))
  }
}

function ticketOf(headers: ClaimOptions['request']['headers']) {
  const name = 'holdfast-ticket'
  const { get } = headers
  return typeof get === 'function' ? get.call(headers, name) : (Reflect.get(headers, name) as string)
}

/** A tool may yield outputs as it goes. The log keeps the last. */
async function finalOutput(output: unknown) {
  if (!(Symbol.asyncIterator in Object(output))) return output
  let last: unknown
  for await (last of output as AsyncIterable<unknown>);
  return last
}
