import { fatalError, HoldfastError } from './errors.js'
import { randomId } from './ids.js'
import { backoff } from './links/dialer.js'
import { pause } from './pause.js'
import type { Acks, Command, ToolDeclaration, ToolEnding } from './protocol.js'
import type { Session, Snapshot } from './session.js'
import { type ChatNode, isActive, type ToolCallNode } from './view.js'

/** A function of the page that the agent may call. */
export interface BrowserTool extends Omit<ToolDeclaration, 'name'> {
  /**
   * Runs at most once for each call, in one tab. The model wrote `args`, so check them. The agent gets what it
   * returns, as JSON, or the message of what it throws. `signal` aborts when the call has ended otherwise.
   */
  run(args: never, call: { callId: string; signal: AbortSignal }): unknown
}

/** What came of a call. */
export type ToolResult = { output?: unknown } | { error: string }

/**
 * Runs the session's calls of these tools until `stop()`, also those that waited for a page to open.
 * Pass `declared` as a prompt's `tools`.
 */
export function registerTools(session: Session, tools: Record<string, BrowserTool>) {
  const declared = Object.entries(tools).map(
    ([name, { description, schema }]): ToolDeclaration => ({ name, description, schema }),
  )
  const stop = takeCalls(
    session,
    ({ name }) => Object.hasOwn(tools, name),
    async ({ name, args, callId }, signal) => ({
      output: await tools[name]?.run(args as never, { callId, signal }),
    }),
  )
  return { declared, stop }
}

/** What a granted call runs. What it gives or throws is the result; if it gives nothing, `answerCall` can later. */
type Run = (call: ToolCallNode, signal: AbortSignal) => Promise<ToolResult | undefined>

/** Whether a node is a call that waits for a page's result. */
export const awaitsClient = (node: ChatNode): node is ToolCallNode & { client: true } =>
  node.kind === 'tool-call' && !!node.client && node.status === 'running'

/** Does `runCall` for each waiting call that `wants` picks. Gives a function that takes no more calls. */
export function takeCalls(session: Session, wants: (call: ToolCallNode) => boolean, run: Run): () => void {
  const { taken } = claimsOf(session)
  function look({ nodes, synced, run: latest }: Snapshot) {
    if (!synced || !isActive(latest)) return
    for (let at = nodes.length - 1; nodes[at]?.runId === latest.runId; at--) {
      const node = nodes[at] as ChatNode
      if (awaitsClient(node) && !taken.has(keyOf(session, node)) && wants(node))
        runCall(session, node.callId, run)
    }
  }
  const stop = session.subscribe(look)
  look(session.getSnapshot())
  return stop
}

/** Claims a call once it waits for a page, and runs it if the claim is granted. A page does so once, however often it is asked. */
export async function runCall(session: Session, callId: string, run: Run): Promise<void> {
  const { claimId, taken } = claimsOf(session)
  const { signal, release, delegated } = follow(session, callId)
  try {
    await delegated
    const call = callIn(session.getSnapshot(), callId)
    if (!call || signal.aborted || taken.has(keyOf(session, call))) return
    taken.add(keyOf(session, call))
    // A refusal means that the call is another user's.
    const claim = { type: 'claim', sessionId: session.id, callId, claimId } as const
    const verdict = await insist(session, claim, signal).catch(() => undefined)
    // It has not run, so a later view of the log may try again.
    if (signal.aborted) taken.delete(keyOf(session, call))
    if (!verdict?.granted || signal.aborted) return
    const result = await run(call, signal).catch((error) => ({ error: messageOf(error) }))
    // If no result gets through, the call's deadline ends it.
    if (result && !signal.aborted) await answerCall(session, callId, result).catch(() => {})
  } finally {
    release()
  }
}

/**
 * Ends a call for a client, and resolves to the status that stands. It is sent until it is answered, but
 * not after a reload. It rejects with `conflict` if another page has claimed the call.
 */
export async function answerCall(session: Session, callId: string, result: ToolResult): Promise<ToolEnding> {
  const { signal, release, delegated } = follow(session, callId)
  const { claimId } = claimsOf(session)
  const send = async (fields: ToolResult) => {
    const command = { ...fields, type: 'result', sessionId: session.id, callId, claimId } as const
    return (await insist(session, JSON.parse(JSON.stringify(command)) as typeof command, signal)).status
  }
  try {
    await delegated
    return await send(result).catch((error) => {
      if (error instanceof HoldfastError && error.code !== 'too_large') throw error
      // The agent should not wait for what JSON or the limits cannot hold.
      return send({ error: `The tool ran, but its result could not be sent: ${messageOf(error)}` })
    })
  } catch (error) {
    const status = callIn(session.getSnapshot(), callId)?.status
    if (signal.aborted && status && status !== 'running' && status !== 'waiting') return status
    throw error
  } finally {
    release()
  }
}

/**
 * One id for each client, known by its `send`, since a session may come in several wrappers. The id is
 * never stored, and goes with the calls that it was used for, or a new page would be granted one again.
 */
const claims = new WeakMap<Session['send'], { claimId: string; taken: Set<string> }>()

function claimsOf({ send }: Session) {
  const known = claims.get(send) ?? { claimId: randomId(), taken: new Set<string>() }
  claims.set(send, known)
  return known
}

/** A session that was deleted uses the same ids again. */
const keyOf = (session: Session, { callId, time }: ToolCallNode) => `${session.id} ${callId} ${time}`

const messageOf = (error: unknown) => String((error as Error | undefined)?.message ?? error).slice(0, 8000)

const callIn = ({ nodes }: Snapshot, callId: string) =>
  nodes.findLast((node): node is ToolCallNode => node.kind === 'tool-call' && node.callId === callId)

/** Keeps the session subscribed until `release`. `signal` aborts when the call, or this view of it, has ended. */
function follow(session: Session, callId: string) {
  const control = new AbortController()
  const { epoch } = session.getSnapshot()
  let release = () => {}
  // An agent's call may be shown before it turns out to be the client's.
  const delegated = new Promise<void>((resolve) => {
    function look(view: Snapshot) {
      const call = callIn(view, callId)
      const open = call?.status === 'running' || call?.status === 'waiting'
      if (view.epoch !== epoch || (view.synced ? !open : fatalError(view))) control.abort()
      if (call?.client || control.signal.aborted) resolve()
    }
    release = session.subscribe(look)
    look(session.getSnapshot())
  })
  return { signal: control.signal, release, delegated }
}

/** Sends a command until it is answered, or `signal` aborts. */
async function insist<Sent extends Command>(session: Session, command: Sent, signal: AbortSignal) {
  for (let failures = 0; !signal.aborted; failures++) {
    try {
      return (await session.send(command)) as Acks[Sent['type']]
    } catch (error) {
      if (!(error as HoldfastError).retry) throw error
    }
    // A claimed call has a deadline, so the pause stays short.
    await pause(backoff(Math.min(failures, 3)), signal)
  }
  throw new HoldfastError('not_found', 'the call is no longer open')
}
