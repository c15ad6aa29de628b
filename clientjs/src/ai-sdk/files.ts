import type { FileUIPart, UIMessage } from 'ai'
import type { Client } from '../client.js'
import { HoldfastError } from '../errors.js'
import { createFiles } from '../files.js'
import { randomId } from '../ids.js'
import type { FileRef } from '../protocol.js'
import type { Session, Snapshot } from '../session.js'
import type { ChatNode, WaitingPrompt } from '../view.js'

/** The files of a user's message, for the `prompt` of a session `withFiles`. */
export function filesOf({ parts }: UIMessage): FileRef[] | undefined {
  const files = parts.filter((part) => part.type === 'file')
  return files.length
    ? files.map(({ url, mediaType, filename }) => ({ url, mediaType, name: filename }))
    : undefined
}

/** The parts of those files that have a URL. */
export const fileParts = (files: readonly FileRef[] = []): FileUIPart[] =>
  files.flatMap(({ url, mediaType = '', name }) =>
    url ? { type: 'file', mediaType, url, ...(name && { filename: name }) } : [],
  )

/** What may hold files: a node, or a prompt that waits. */
type Holder = ChatNode | WaitingPrompt

const filesIn = (holder: Holder): readonly FileRef[] =>
  'kind' in holder && holder.kind === 'file' ? [holder] : ((holder as WaitingPrompt).files ?? [])

/** Whether a file of it is still on its way. One that cannot be read gets an empty URL. */
export const isLoading = (holder: Holder) =>
  filesIn(holder).some(({ fileId, url }) => fileId && url === undefined)

/** What `withFiles` gives. */
export interface FileSession extends Session {
  /** The same session, for other files. */
  wanting(wants: (holder: Holder) => boolean): Session
}

/**
 * A session whose files are as useChat has them. Its view gives each file that it `wants` a `data:` URL,
 * which has no page's origin. Its `prompt` uploads such URLs, and is pending meanwhile.
 */
export function withFiles(client: Client, session: Session, wants = (_: Holder) => true): FileSession {
  const transfers = createFiles(client)
  const listeners = new Set<(snapshot: Snapshot) => void>()
  /** By fileId. A file is there from when it is asked for, and has a URL once it has come. */
  let urls = new Map<string, string | undefined>()
  let filled = new WeakMap<Holder, Holder>()
  const uploading = new Map<Snapshot['pending'][number], AbortController>()
  /** The last prompt that has yet to enter the outbox. The next waits for it, to keep their order. */
  let line: Promise<unknown> | undefined
  let made: { from: Snapshot; view?: Snapshot } | undefined

  function changed() {
    if (made) made.view = undefined
    for (const listener of listeners) listener(getSnapshot())
  }

  async function load({ fileId = '', mediaType }: FileRef, into: typeof urls) {
    into.set(fileId, undefined)
    const bytes = await transfers.download(session.id, fileId).then(
      (blob) => blob.arrayBuffer(),
      () => undefined,
    )
    into.set(fileId, bytes ? `data:${mediaType};base64,${base64(new Uint8Array(bytes))}` : '')
    changed()
  }

  function fill<Kind extends Holder>(holder: Kind): Kind {
    const files = filesIn(holder)
    if (!files.length || !wants(holder)) return holder
    // A render may ask for a snapshot, and must start no request unless something is subscribed.
    for (const file of files) if (file.fileId && listeners.size && !urls.has(file.fileId)) load(file, urls)
    const next = files.map((file) => (file.fileId ? { ...file, url: urls.get(file.fileId) } : file))
    const last = filled.get(holder)
    if (last && filesIn(last).every(({ url }, at) => url === next[at]?.url)) return last as Kind
    filled.set(holder, files[0] === holder ? (next[0] as Holder) : { ...holder, files: next })
    return filled.get(holder) as Kind
  }

  function fillAll<Kind extends Holder>(all: readonly Kind[]) {
    return all.some((holder) => filesIn(holder).length) ? all.map(fill) : all
  }

  function getSnapshot(): Snapshot {
    const from = session.getSnapshot()
    if (made?.from === from && made.view) return made.view
    if (made && made.from.epoch !== from.epoch) [urls, filled] = [new Map(), new WeakMap()]
    const pending = uploading.size ? [...from.pending, ...uploading.keys()] : from.pending
    const parts = { nodes: fillAll(from.nodes), queued: fillAll(from.queued), pending: fillAll(pending) }
    const same = parts.nodes === from.nodes && parts.queued === from.queued && parts.pending === from.pending
    const view = same ? from : { ...from, ...parts }
    made = { from, view }
    return view
  }

  function subscribe(listener: (snapshot: Snapshot) => void) {
    const own = (snapshot: Snapshot) => listener(snapshot)
    listeners.add(own)
    // The loads that waited for a subscriber begin now.
    if (made) made.view = undefined
    const unsubscribe = session.subscribe(() => own(getSnapshot()))
    return () => {
      listeners.delete(own)
      unsubscribe()
    }
  }

  async function upload(files: readonly FileRef[], signal: AbortSignal) {
    const inputs = files.map(async (file) =>
      file.url?.startsWith('blob:')
        ? new File([await (await fetch(file.url)).blob()], file.name ?? '', { type: file.mediaType })
        : file,
    )
    const named = await transfers.upload(session.id, await Promise.all(inputs), { signal })
    for (const [at, { fileId }] of named.entries()) {
      const url = files[at]?.url
      if (fileId && url?.startsWith('data:')) urls.set(fileId, url)
    }
    return named
  }

  return {
    ...session,
    subscribe,
    getSnapshot,
    wanting: (others) => withFiles(client, session, others),

    async ready() {
      let look = () => {}
      const unsubscribe = subscribe(() => look())
      try {
        await session.ready()
        return await new Promise((resolve) => {
          look = () => {
            const view = getSnapshot()
            const holders = [...view.nodes, ...view.queued, ...view.pending]
            if (!holders.some((holder) => wants(holder) && isLoading(holder))) resolve(view)
          }
          look()
        })
      } finally {
        unsubscribe()
      }
    },

    async prompt(text, options = {}) {
      if (!options.files && !line) return session.prompt(text, options)
      const { runId = randomId(), files } = options
      const waiting = { ...options, type: 'prompt' as const, sessionId: session.id, runId, text }
      const control = new AbortController()
      uploading.set(waiting, control)
      changed()
      const mine = Promise.all([files && upload(files, control.signal), line])
      const settled = Promise.allSettled([mine, line])
      line = settled
      try {
        const [named] = await mine
        if (control.signal.aborted) throw new HoldfastError('cancelled', 'withdrawn before it was sent')
        return session.prompt(text, { ...options, runId, files: named })
      } finally {
        settled.then(() => {
          if (line === settled) line = undefined
        })
        uploading.delete(waiting)
        changed()
      }
    },

    async cancel(runId) {
      const [, control] = [...uploading].find(([prompt]) => prompt.runId === (runId ?? prompt.runId)) ?? []
      control?.abort()
      return control ? { runId, cancelled: true } : session.cancel(runId)
    },
  }
}

function base64(bytes: Uint8Array) {
  const step = 3 * 4096
  let text = ''
  for (let at = 0; at < bytes.length; at += step)
    text += btoa(String.fromCharCode(...bytes.subarray(at, at + step)))
  return text
}
