import type { FileUIPart, UIMessage } from 'ai'
import type { Client } from '../client.js'
import { createFiles } from '../files.js'
import type { Acks, FileRef } from '../protocol.js'
import type { Session, Snapshot } from '../session.js'
import { createStore } from '../store.js'
import type { ChatNode, WaitingPrompt } from '../view.js'
import { type UploadingOptions, uploadsOf } from './uploads.js'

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
const isLoading = (holder: Holder) => filesIn(holder).some(({ fileId, url }) => fileId && url === undefined)

/** Whether a file that a run has put out is still on its way. */
export const awaitsFile = (nodes: readonly ChatNode[]) =>
  nodes.some((node) => node.kind === 'file' && isLoading(node))

/** What `withFiles` gives. */
export interface FileSession extends Session {
  prompt(text: string, options?: UploadingOptions): Promise<Acks['prompt']>
  /** The same session, for other files. */
  wanting(wants: (holder: Holder) => boolean): Session
}

/**
 * A session whose files are as useChat has them. Its view gives each file that it `wants` a `data:` URL,
 * which has no page's origin. Its `prompt` uploads such URLs, and is pending meanwhile.
 */
export function withFiles(client: Client, session: Session, wants = (_: Holder) => true): FileSession {
  const transfers = createFiles(client)
  const uploads = uploadsOf(client, session)
  /** By fileId. A file is there from when it is asked for, and has a URL once it has come. */
  let urls = new Map<string, string | undefined>()
  let filled = new WeakMap<Holder, Holder>()
  /** Changes when a file has come, and when the downloads may begin. */
  const loads = createStore({})
  let downloads = new AbortController()
  let subscribers = 0
  let made: { from: Snapshot; held: unknown; loaded: unknown; view: Snapshot } | undefined

  async function load({ fileId = '', mediaType }: FileRef, into: typeof urls) {
    const { signal } = downloads
    into.set(fileId, undefined)
    const bytes = await transfers.download(session.id, fileId, signal).then(
      (blob) => blob.arrayBuffer(),
      () => undefined,
    )
    if (signal.aborted) return
    into.set(fileId, bytes ? `data:${mediaType};base64,${base64(new Uint8Array(bytes))}` : '')
    loads.set({})
  }

  function stopDownloads() {
    downloads.abort()
    downloads = new AbortController()
    for (const [fileId, url] of urls) if (url === undefined) urls.delete(fileId)
  }

  function fill<Kind extends Holder>(holder: Kind): Kind {
    const files = filesIn(holder)
    if (!files.length || !wants(holder)) return holder
    // A render may ask for a snapshot, and must start no request unless something is subscribed.
    for (const file of files) if (file.fileId && subscribers && !urls.has(file.fileId)) load(file, urls)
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
    const [from, held, loaded] = [session.getSnapshot(), uploads.pending.getSnapshot(), loads.getSnapshot()]
    if (made?.from === from && made.held === held && made.loaded === loaded) return made.view
    if (made && made.from.epoch !== from.epoch) [urls, filled] = [new Map(), new WeakMap()]
    const pending = held.length ? [...from.pending, ...held] : from.pending
    const parts = { nodes: fillAll(from.nodes), queued: fillAll(from.queued), pending: fillAll(pending) }
    const same = parts.nodes === from.nodes && parts.queued === from.queued && parts.pending === from.pending
    made = { from, held, loaded, view: same ? from : { ...from, ...parts } }
    return made.view
  }

  function subscribe(listener: (snapshot: Snapshot) => void) {
    if (!subscribers++) loads.set({})
    const stops = [session, uploads.pending, loads].map((source) =>
      source.subscribe(() => listener(getSnapshot())),
    )
    return () => {
      if (stops.length && !--subscribers) stopDownloads()
      for (const stop of stops.splice(0)) stop()
    }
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

    // A file that this page has sent needs no download.
    prompt: (text, options = {}) =>
      uploads.prompt(text, options, (fileId, url) => url.startsWith('data:') && urls.set(fileId, url)),
    cancel: uploads.cancel,
  }
}

function base64(bytes: Uint8Array) {
  const step = 3 * 4096
  let text = ''
  for (let at = 0; at < bytes.length; at += step)
    text += btoa(String.fromCharCode(...bytes.subarray(at, at + step)))
  return text
}
