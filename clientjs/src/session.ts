import { closedError, type HoldfastError } from './errors.js'
import { randomId } from './ids.js'
import type { Connection, Link, LinkState } from './links/link.js'
import { createLog, type SessionOptions } from './log.js'
import type { Outbox } from './outbox.js'
import type { Acks, ApproveOptions, Command, PromptOptions, SessionEvent } from './protocol.js'
import { createStore, type Readable } from './store.js'
import { isActive, type UserNode, type View } from './view.js'

type Sent<Type> = Readonly<Extract<Command, { type: Type }>>

/** All that a page needs to draw a session. It is immutable. */
export interface Snapshot extends View {
  /** The user's prompts that are not in `nodes` or `queued` yet, with their options. */
  readonly pending: readonly Sent<'prompt'>[]
  /** The user's answers to approvals, and their cancels, that the view does not show yet. */
  readonly answering: readonly Sent<'approve'>[]
  readonly cancelling: readonly Sent<'cancel'>[]
  /** Whether `loadOlder()` has more to load. */
  readonly hasMore: boolean
  /** Whether the view has caught up with the log. It tells an empty session from one that is loading. */
  readonly synced: boolean
  /** Grows when a view ends: its last subscriber left, the log was replaced, the user changed, or the client closed. */
  readonly epoch: number
  readonly connection: Connection
  /** Why the client cannot connect or read, or why a command of another page was refused. */
  readonly error: HoldfastError | null
}

/**
 * One conversation. It follows the log while it has a subscriber, and tells subscribers at most once
 * a frame. Commands are sent until they are answered. Every function works unbound.
 */
export interface Session extends Readable<Snapshot> {
  readonly id: string
  /** The snapshot that the session began with, which a server render and its hydration share. */
  getServerSnapshot(): Snapshot
  /** Resolves once the view is `synced`. Rejects on an error that retrying cannot cure, or has not in 10 s. */
  ready(): Promise<Snapshot>
  /** Shows the prompt as pending at once, and resolves when the server has it on disk. */
  prompt(text: string, options?: PromptOptions): Promise<Acks['prompt']>
  /** Stops a run, or withdraws a waiting prompt. By default the active run, or else the next to run. */
  cancel(runId?: string): Promise<Acks['cancel']>
  /** Answers an approval, and resolves to the outcome that stands, which may be another tab's. */
  approve(approvalId: string, approved: boolean, options?: ApproveOptions): Promise<Acks['approve']>
  /** Puts older runs in front of `nodes`. Rejects while the client is not connected. */
  loadOlder(): Promise<void>
  /** Sends a command once, and stores nothing. Rejects while the client is not connected. `/tools` is built on it. */
  send: Link['send']
}

/** What a session needs of the client. */
export interface SessionHost {
  link: Link
  outbox: Outbox
  state(): LinkState
  /** Connects, if this is the client's first use. */
  start(): void
  submit: Link['send']
  onEvent?(event: SessionEvent): void
}

/** A command that the server has acknowledged. Only a prompt's ack has a seq. */
type Acked = { command: Command; runId?: string; seq?: number; queued?: boolean; epoch: number }

const nothingSent: Pick<Snapshot, 'pending' | 'answering' | 'cancelling'> = {
  pending: [],
  answering: [],
  cancelling: [],
}

/** After this long, `ready()` takes the next failure as the answer, so that a page can show it. */
const patienceMs = 10_000

const statusOf = ({ nodes }: View, approvalId: string) =>
  nodes.findLast((node) => node.kind === 'approval' && node.approvalId === approvalId)?.status

/** An event can overtake its ack, and a stored command may have been logged before the reload. */
function shows(view: View, command: Command) {
  if (command.type === 'approve') return (statusOf(view, command.approvalId) ?? 'waiting') !== 'waiting'
  return (
    command.type === 'prompt' &&
    [...view.queued, ...view.nodes].some(
      (item) => item.runId === command.runId || (item as UserNode).joined === command.runId,
    )
  )
}

/** Makes a session, with the levers that only the client may pull. */
export function createSession(sessionId: string, options: SessionOptions, host: SessionHost) {
  const log = createLog(sessionId, options, host.link, changed, host.onEvent)
  /** Commands that are acknowledged and whose event has not arrived. They still show as on their way. */
  let landing: Acked[] = []
  /** The latest prompt that was acknowledged. Until the view reaches it, it is the newest run that the caller knows. */
  let acked: Acked | undefined
  let sent = nothingSent
  const refusals = () => [...host.outbox.refusals].filter(({ command }) => command?.sessionId === sessionId)
  /** The runIds that this object has prompted, in order. */
  const prompted: string[] = []
  let snapshot: Snapshot | undefined
  let subscribers = 0
  let timer: ReturnType<typeof setTimeout> | undefined
  // A server has no outbox, so its render and the hydration show none.
  const first = { ...getSnapshot(), ...nothingSent, error: null }
  const published = createStore<Snapshot>(first)

  /** Whether the view has yet to show what came of an acknowledged command. */
  function isAhead({ command, seq, epoch }: Acked) {
    const view = log.read()
    if (epoch !== view.epoch) return false
    if (command.type === 'approve') return statusOf(view, command.approvalId) === 'waiting'
    if (command.type !== 'cancel') return (seq as number) > view.lastSeq
    return [isActive(view.run) ? view.run : null, ...view.queued].some((run) => run?.runId === command.runId)
  }

  function getSnapshot(): Snapshot {
    if (snapshot) return snapshot
    const view = log.read()
    const { connection, error } = host.state()
    landing = landing.filter(isAhead)
    const unseen = [...landing.map(({ command }) => command), ...host.outbox.commands(sessionId)].filter(
      (command) => !shows(view, command),
    )
    const pick = <Type>(type: Type, last: readonly Sent<Type>[]) => {
      const now = unseen.filter((command) => command.type === type) as Sent<Type>[]
      return now.length === last.length && now.every((command, at) => command === last[at]) ? last : now
    }
    sent = {
      pending: pick('prompt' as const, sent.pending),
      answering: pick('approve' as const, sent.answering),
      cancelling: pick('cancel' as const, sent.cancelling),
    }
    snapshot = { ...view, ...sent, connection, error: error ?? view.error ?? refusals()[0] ?? null }
    return snapshot
  }

  function dismissRefusal() {
    host.outbox.refusals.delete(refusals()[0] as HoldfastError)
    snapshot = undefined
  }

  function publish() {
    if (!timer) return
    clearTimeout(timer)
    timer = undefined
    // Each refusal has a frame of its own, since it holds the only copy of its command.
    const [shown, next] = refusals()
    if (next && shown === published.getSnapshot().error) dismissRefusal()
    published.set(getSnapshot())
    if (next && getSnapshot().error?.command) changed()
  }

  function changed() {
    snapshot = undefined
    // The timer serves a hidden tab, which gets no frames, and a runtime that has none.
    if (subscribers) timer ??= setTimeout(publish, globalThis.requestAnimationFrame?.(publish) ? 100 : 0)
  }

  function subscribe(listener: (snapshot: Snapshot) => void) {
    const unsubscribe = published.subscribe(listener)
    let subscribed = true
    subscribers++
    host.start()
    log.attach()
    changed()
    return () => {
      if (!subscribed) return
      subscribed = false
      unsubscribe()
      subscribers--
      // React leaves and comes back in one go, under StrictMode and when a component moves.
      setTimeout(() => {
        if (subscribers) return
        log.detach()
        handle.changed()
      })
    }
  }

  const ready = () =>
    new Promise<Snapshot>((resolve, reject) => {
      const deadline = Date.now() + patienceMs
      const unsubscribe = subscribe((now) => {
        const error = host.state().error ?? log.read().error
        if (now.connection === 'closed' || (error && (!error.retry || Date.now() > deadline)))
          reject(error ?? closedError())
        else if (now.synced) resolve(now)
        else return
        unsubscribe()
      })
    })

  async function cancel(runId?: string) {
    // As a click handler it is handed an event.
    if (typeof runId !== 'string') {
      const earlier = prompted.length
      let now = getSnapshot()
      if (!now.synced && !now.pending.length) now = await ready()
      runId = (now.synced && isActive(now.run) ? now.run : (now.queued[0] ?? now.pending[0]))?.runId
      // A prompt that was made while the view loaded is not what the caller meant to stop.
      if (!runId || prompted.includes(runId, earlier)) return { cancelled: false }
    }
    return host.submit({ type: 'cancel', sessionId, runId })
  }

  const handle = {
    session: {
      id: sessionId,
      subscribe,
      getSnapshot,
      getServerSnapshot: () => first,
      ready,
      cancel,
      loadOlder: log.loadOlder,
      send: host.link.send,
      prompt(text, fields) {
        const runId = fields?.runId ?? randomId()
        prompted.push(runId)
        dismissRefusal()
        const newest = acked && isAhead(acked) ? acked : log.read().run
        const lastRunId = fields?.lastRunId ?? (fields?.replaces ? newest?.runId : undefined)
        return host.submit({ ...fields, type: 'prompt', sessionId, text, runId, lastRunId })
      },
      approve: (approvalId, approved, fields) =>
        host.submit({ ...fields, type: 'approve', sessionId, approvalId, approved }),
    } satisfies Session as Session,

    changed(command?: Command, result?: object) {
      if (command && result) {
        const ack: Acked = { ...result, command, epoch: log.read().epoch }
        // A queued prompt is no run yet. Without a subscriber, though, nothing would tell of its start.
        if (command.type === 'prompt' && !(ack.queued && subscribers)) acked = ack
        if (subscribers) landing.push(ack)
      }
      changed()
    },

    clear() {
      log.clear()
      changed()
    },
  }
  return handle
}
