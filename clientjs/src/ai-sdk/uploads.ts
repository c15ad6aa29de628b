import type { Client } from '../client.js'
import { withdrawnError } from '../errors.js'
import { createFiles } from '../files.js'
import { randomId } from '../ids.js'
import type { Acks, FileRef, PromptOptions } from '../protocol.js'
import type { Session, Snapshot } from '../session.js'
import { createStore } from '../store.js'

/** The options of a prompt whose files may still be being read. */
export type UploadingOptions = Omit<PromptOptions, 'files'> & {
  files?: readonly FileRef[] | Promise<readonly FileRef[] | undefined>
}

/** A prompt that has yet to enter the outbox. */
interface Held {
  prompt: Snapshot['pending'][number]
  /** Aborts when its user leaves. */
  login: AbortSignal
  /** Set once its files are stored. */
  send?(): void
  withdraw(): void
}

const queues = new WeakMap<Session, ReturnType<typeof createUploads>>()

/** The prompts of a session that wait for their files, or behind one that does. All its chats share them. */
export function uploadsOf(client: Client, session: Session) {
  const uploads = queues.get(session) ?? createUploads(client, session)
  queues.set(session, uploads)
  return uploads
}

function createUploads(client: Client, session: Session) {
  const transfers = createFiles(client)
  const queue = new Set<Held>()
  const pending = createStore<Snapshot['pending']>([])

  /** Sends the prompts at the front that are ready, and shows the rest. */
  function advance() {
    for (const held of queue) {
      if (!held.send || held.login.aborted) break
      queue.delete(held)
      held.send()
    }
    pending.set([...queue].map((held) => held.prompt))
  }

  async function upload(files: readonly FileRef[], signal: AbortSignal) {
    const inputs = files.map(async (file) =>
      file.url?.startsWith('blob:')
        ? new File([await (await fetch(file.url)).blob()], file.name ?? '', { type: file.mediaType })
        : file,
    )
    return transfers.upload(session.id, await Promise.all(inputs), { signal })
  }

  /** Like `session.prompt`, but it uploads the files first. `onStored` hears the id that each URL got. */
  async function prompt(
    text: string,
    given: UploadingOptions,
    onStored: (fileId: string, url: string) => void,
  ) {
    const options = { ...given, runId: given.runId ?? randomId(), files: undefined }
    if (!given.files && !queue.size) return session.prompt(text, options)
    const control = new AbortController()
    const login = client.internal.login.signal
    const signal = AbortSignal.any([control.signal, login])
    const held: Held = {
      prompt: { ...options, type: 'prompt', sessionId: session.id, text },
      login,
      withdraw: () => control.abort(withdrawnError()),
    }

    async function store() {
      const files = await given.files
      if (!files) return
      held.prompt = { ...held.prompt, files }
      advance()
      const named = await upload(files, signal)
      for (const [at, { fileId }] of named.entries()) if (fileId) onStored(fileId, files[at]?.url ?? '')
      return named
    }

    return new Promise<Acks['prompt']>((resolve, reject) => {
      signal.onabort = () => {
        reject(signal.reason)
        queue.delete(held)
        advance()
      }
      queue.add(held)
      advance()
      store().then(
        (files) => {
          held.send = () => {
            signal.onabort = null
            resolve(session.prompt(text, { ...options, files }))
          }
          advance()
        },
        (error) => control.abort(error),
      )
    })
  }

  /** Like `session.cancel`, but a prompt that is held here comes first. */
  async function cancel(runId?: string) {
    const held = [...queue].find(({ prompt }) => prompt.runId === (runId ?? prompt.runId))
    held?.withdraw()
    return held ? { runId: held.prompt.runId, cancelled: true } : session.cancel(runId)
  }

  return { pending, prompt, cancel }
}
