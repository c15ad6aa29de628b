import { guard, type HoldfastError, withdrawnError } from './errors.js'
import { randomId } from './ids.js'
import { backoff } from './links/dialer.js'
import type { Link } from './links/link.js'
import type { Acks, Command } from './protocol.js'

/** Where unsent commands survive a reload. `localStorage` and `sessionStorage` fit. */
export interface OutboxStorage {
  readonly length: number
  key(index: number): string | null
  getItem(key: string): string | null
  setItem(key: string, value: string): void
  removeItem(key: string): void
}

interface Entry {
  /** Sorts by age. Each command has a key of its own, so tabs never overwrite each other's. */
  key: string
  command: Command
  resolve?(ack: never): void
  reject?(error: unknown): void
  failures: number
  timer?: ReturnType<typeof setTimeout>
}

/** What the outbox needs of the client. */
interface OutboxHost {
  send: Link['send']
  isOpen(): boolean
  /** A command entered or left. */
  changed(command: Command, ack?: object): void
  storage: OutboxStorage | undefined
  /** Starts each key in the storage. It names the gateway in full, since one origin may have several. */
  prefix(): string
}

/** Stored in place of a prompt that another page made, since that page may still live and hold it. */
const withdrawn = '"withdrawn"'
/** How long the storage keeps what is not the present user's to send. */
const keepMs = 7 * 24 * 3600_000

/** How long another tab has to get its command answered, before this one sends it too. */
const graceMs = 2000

const cancels = (command: Command, other: Command) =>
  command.type === 'cancel' && other.type === 'prompt' && other.runId === command.runId

const overrules = (command: Command, other: Command) =>
  command.type === 'approve' && other.type === 'approve' && other.approvalId === command.approvalId

const holdsBack = (ahead: Command, next: Command) =>
  ahead.sessionId === next.sessionId &&
  (ahead.type !== 'prompt' || next.type === 'prompt' || cancels(next, ahead))

/**
 * Sends commands until they are answered: one at a time for each session, so that they keep their order.
 * Only a prompt, which may wait for the server's hook, can be passed: by an approval, or the cancel of another run.
 */
export function createOutbox({ send, isOpen, changed, storage, prefix }: OutboxHost) {
  const entries = new Set<Entry>()
  const sending = new Set<Entry>()
  const refusals = new Set<HoldfastError>()
  let user = ''
  let clock = 0

  const of = (sessionId: string) =>
    [...entries]
      .filter((entry) => entry.command.sessionId === sessionId)
      .sort((a, b) => (a.key < b.key ? -1 : 1))
  const read = (key: string) => guard(() => storage?.getItem(key))
  const write = (key: string, value: string) => guard(() => storage?.setItem(key, value))
  const save = ({ key, command }: Entry) =>
    read(key) === withdrawn || write(key, JSON.stringify([user, command]))
  const erase = (key: string) => guard(() => storage?.removeItem(key))

  function remove(entry: Entry, ack?: object) {
    clearTimeout(entry.timer)
    if (entries.delete(entry)) changed(entry.command, ack)
  }

  function withdraw(entry: Entry) {
    if (entry.reject) erase(entry.key)
    else write(entry.key, withdrawn)
    remove(entry)
    // A command on its way is settled by its answer.
    if (!sending.has(entry)) entry.reject?.(withdrawnError())
  }

  async function flush(sessionId: string): Promise<void> {
    const waiting = of(sessionId)
    // A cancel or an approval names its target, so it need not wait behind a throttled prompt.
    const entry = [...waiting.filter(({ command }) => command.type !== 'prompt'), ...waiting].find(
      (next) => ![...sending].some((ahead) => holdsBack(ahead.command, next.command)),
    )
    if (!entry || !isOpen()) return
    // Another tab may have withdrawn it since, or settled it. A caller here still needs the answer.
    const stored = read(entry.key)
    if (stored === withdrawn) {
      withdraw(entry)
      return flush(sessionId)
    }
    sending.add(entry)
    clearTimeout(entry.timer)
    let ack: object | undefined
    try {
      if (entry.reject || stored) ack = await send(entry.command)
      entry.resolve?.(ack as never)
    } catch (cause) {
      const error = cause as HoldfastError
      // `busy` is an answer that the caller asked for, or has to act on.
      const retry = error.retry && error.code !== 'busy'
      if (!entries.has(entry)) {
        entry.reject?.(retry ? withdrawnError() : error)
      } else if (retry) {
        entry.timer = setTimeout(flush, backoff(entry.failures++), sessionId)
        return
      } else if (entry.reject) {
        entry.reject(error)
      } else {
        refusals.add(Object.assign(error, { command: entry.command }))
      }
    } finally {
      sending.delete(entry)
    }
    if (entries.has(entry)) erase(entry.key)
    remove(entry, ack)
    flush(sessionId)
  }

  /** Takes in what the user's other pages have stored, settled or withdrawn. Erases the rest once it is old. */
  function sync() {
    const start = prefix()
    const keys = new Set(
      Array.from({ length: storage?.length ?? 0 }, (_, index) => storage?.key(index) ?? ''),
    )
    const parse = (key: string) => guard(() => JSON.parse(read(key) as string))
    for (const entry of entries) {
      keys.delete(entry.key)
      if (read(entry.key) === withdrawn) withdraw(entry)
      else if (!entry.reject && parse(entry.key)?.[0] !== user) remove(entry)
    }
    for (const key of keys) {
      if (!key.startsWith(start)) continue
      const stored = parse(key)
      const command: Command | undefined = stored?.[1]
      const time = Number.parseInt(key.slice(start.length), 10)
      if (command?.sessionId && stored[0] === user) {
        clock = Math.max(clock, time || 0)
        entries.add({ key, command, failures: 0, timer: setTimeout(flush, graceMs, command.sessionId) })
        changed(command)
      } else if (!stored || time < Date.now() - keepMs) {
        erase(key)
      }
    }
  }

  return {
    /** The refusals of other pages' commands, oldest first. They have no caller, so their sessions show them. */
    refusals,

    /** The unanswered commands of a session, oldest first. */
    commands: (sessionId: string) => of(sessionId).map((entry) => entry.command),

    add<Sent extends Command>(sent: Sent) {
      const command: Command = JSON.parse(JSON.stringify(sent))
      clock = Math.max(clock + 1, Date.now())
      const entry: Entry = { key: `${prefix()}${clock} ${randomId()}`, command, failures: 0 }
      const answer = new Promise<Acks[Sent['type']]>((resolve, reject) =>
        Object.assign(entry, { resolve, reject }),
      )
      for (const other of of(command.sessionId)) {
        // A user may change their mind until the answer leaves. Both callers hear the outcome.
        const overruled = overrules(command, other.command) && !sending.has(other)
        if (overruled) other.resolve?.(answer as never)
        if (overruled || cancels(command, other.command)) withdraw(other)
      }
      entries.add(entry)
      save(entry)
      changed(command)
      flush(command.sessionId)
      return answer
    },

    flush() {
      for (const { command } of entries) flush(command.sessionId)
    },

    /** Rejects all commands, and forgets the user. What is stored stays, for that user's next page. */
    abandon(error: HoldfastError) {
      user = ''
      refusals.clear()
      globalThis.removeEventListener?.('storage', sync)
      for (const entry of entries) {
        // A caller who hears of a refusal will send the command again, so it must not also run later.
        if (entry.reject && error.code !== 'closed' && error.code !== 'user_changed') erase(entry.key)
        entry.reject?.(error)
        remove(entry)
      }
    },

    /** Names the user, and from now on shares the storage with their other pages. */
    adopt(owner: string) {
      user = owner
      if (!storage) return
      for (const entry of entries) if (entry.reject) save(entry)
      sync()
      globalThis.addEventListener?.('storage', sync)
    },
  }
}

export type Outbox = ReturnType<typeof createOutbox>
