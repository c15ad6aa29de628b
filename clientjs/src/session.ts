import { closedError, HoldfastError } from './errors.js'
import { randomId } from './ids.js'
import type { Connection, Link, LinkState } from './links/link.js'
import { createLog, type SessionOptions } from './log.js'
import type { Outbox } from './outbox.js'
import type { Acks, ApproveOptions, Command, PromptOptions, SessionEvent } from './protocol.js'
import { createStore, type Readable } from './store.js'
import { isActive, type UserNode, type View, type WaitingPrompt } from './view.js'

/** All that a page needs to draw a session. It is immutable. */
export interface Snapshot extends View {
  /** This client's prompts that are not in `nodes` or `queued` yet. */
  readonly pending: readonly WaitingPrompt[]
  /** Whether `loadOlder()` has more to load. */
  readonly hasMore: boolean
  /** Whether the view has caught up with the log. It tells an empty session from one that is loading. */
  readonly synced: boolean
  /** Grows when a view ends: its last subscriber left, the log was replaced, the user changed, or the client closed. */
  readonly epoch: number
  readonly connection: Connection
  /** Why the client cannot connect or read, or why a prompt of an earlier page was refused. */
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

type Acked = WaitingPrompt & { seq: number; epoch: number }

/** After this long, `ready()` takes the next failure as the answer, so that a page can show it. */
const patienceMs = 10_000

/** Makes a session, with the levers that only the client may pull. */
export function createSession(sessionId: string, options: SessionOptions, host: SessionHost) {
  const log = createLog(sessionId, options, host.link, changed, host.onEvent)
  /** Prompts that are acknowledged and whose first event has not arrived. They still show as pending. */
  let landing: Acked[] = []
  /** The latest prompt that was acknowledged. Until the view reaches it, it is the newest run that the caller knows. */
  let acked: Acked | undefined
  let pending: readonly WaitingPrompt[] = []
  /** The runIds that this object has prompted, in order. */
  const prompted: string[] = []
  let lostPrompt: HoldfastError | undefined
  let snapshot: Snapshot | undefined
  let subscribers = 0
  let timer: ReturnType<typeof setTimeout> | undefined
  const first = getSnapshot()
  const published = createStore(first)

  function isAhead({ seq, epoch }: Acked) {
    const view = log.read()
    return seq > view.lastSeq && epoch === view.epoch
  }

  function getSnapshot(): Snapshot {
    if (snapshot) return snapshot
    const view = log.read()
    const { connection, error } = host.state()
    landing = landing.filter(isAhead)
    const unsent = host.outbox.commands(sessionId).filter((command) => command.type === 'prompt')
    // An event can overtake its ack, and a stored prompt may have been logged before the reload.
    const unseen = [...landing, ...unsent].filter(
      ({ runId }) =>
        !view.queued.some((prompt) => prompt.runId === runId) &&
        !view.nodes.some((node) => node.runId === runId || (node as UserNode).joined === runId),
    )
    if (unseen.length !== pending.length || unseen.some(({ runId }, at) => runId !== pending[at]?.runId)) {
      pending = unseen.map(({ runId, text }) => ({ runId, text }))
    }
    snapshot = { ...view, pending, connection, error: error ?? view.error ?? lostPrompt ?? null }
    return snapshot
  }

  function publish() {
    if (!timer) return
    clearTimeout(timer)
    timer = undefined
    published.set(getSnapshot())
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
        lostPrompt = undefined
        const newest = acked && isAhead(acked) ? acked : log.read().run
        const lastRunId = fields?.lastRunId ?? (fields?.replaces ? newest?.runId : undefined)
        return host.submit({ ...fields, type: 'prompt', sessionId, text, runId, lastRunId })
      },
      approve: (approvalId, approved, fields) =>
        host.submit({ ...fields, type: 'approve', sessionId, approvalId, approved }),
    } satisfies Session as Session,

    changed(command?: Command, result?: object) {
      if (command?.type === 'prompt' && result) {
        if (result instanceof HoldfastError) lostPrompt = result
        else {
          acked = { ...command, ...(result as Acks['prompt']), epoch: log.read().epoch }
          if (subscribers) landing.push(acked)
        }
      }
      changed()
    },

    clear() {
      log.clear()
      lostPrompt = undefined
      changed()
    },
  }
  return handle
}
