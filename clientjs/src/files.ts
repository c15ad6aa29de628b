import type { Client } from './client.js'
import { closedError, guard, HoldfastError, unreachable, userChanged, withdrawnError } from './errors.js'
import { greet, query, request, sessionPath } from './http.js'
import { claimedUser, randomId } from './ids.js'
import { backoff } from './links/dialer.js'
import { userOf } from './links/link.js'
import { baseOf, tokenOf } from './options.js'
import { pause } from './pause.js'
import type { Acks, FileInfo, FileRef, PromptOptions } from './protocol.js'

/** A file to send: a `File` or a `Blob`, a `data:` or `https:` URL, or one that the session has already. */
export type FileInput = Blob | FileRef

/** How far the uploads of one call have come, in bytes. `sent` falls back when one starts again. */
export interface Progress {
  sent: number
  total: number
}

/** What each call that uploads takes. */
export interface UploadOptions {
  onProgress?(progress: Progress): void
  /** Gives up the uploads, and cancels their prompt until the server has answered it. */
  signal?: AbortSignal
}

/** The files of a client's sessions. Each call goes on after a drop, and rejects with a HoldfastError. */
export interface Files {
  /** Uploads the files, and then sends the prompt that names them. `text` may be empty. */
  prompt(
    sessionId: string,
    text: string,
    options: Omit<PromptOptions, 'files'> & UploadOptions & { files: Iterable<FileInput> },
  ): Promise<Acks['prompt']>
  /** Uploads files, and gives what a prompt's `files` takes. Those that none names go after a day. */
  upload(sessionId: string, files: Iterable<FileInput>, options?: UploadOptions): Promise<FileRef[]>
  /** Gives a stored file as a picture if `isPicture`, and else as `application/octet-stream`. So its blob URL is safe. */
  download(sessionId: string, fileId: string, signal?: AbortSignal): Promise<Blob>
}

/** Whether a file is a PNG, JPEG, GIF or WebP. An SVG is none: it can hold a script. */
export const isPicture = ({ mediaType = '' }: Partial<FileInfo>) =>
  /^image\/(png|jpeg|gif|webp)$/.test(mediaType)

/** A request that moves no byte for this long is on a dead connection. */
const stallMs = 60_000
/** An upload that is cut this often, though the gateway answers, is being refused on the way. */
const maxCuts = 8

/** One call of `Files`, which may take many requests. */
interface Transfer {
  /** Aborts when the caller gives up, the client closes, or the user changes. */
  signal: AbortSignal
  /** Throws if the transfer must end: it has aborted, or `user` is not the one who began it. */
  check(user?: string): void
}

/** Makes the file calls of a client. They use HTTP, whatever its link. */
export function createFiles(client: Client): Files {
  const { internal } = client
  const { options } = internal
  const host = { base: () => baseOf(options), fetch: options.fetch, space: options.space }

  function begin(given?: AbortSignal): Transfer {
    const login = internal.login.signal
    let owner = internal.user()
    return {
      signal: given ? AbortSignal.any([login, given]) : login,
      check(user) {
        login.throwIfAborted()
        if (given?.aborted) throw new HoldfastError('cancelled', 'the transfer was given up')
        const { connection, error } = internal.host.state()
        if (connection === 'closed') throw error ?? closedError()
        owner ??= user
        if (user !== undefined && user !== owner) throw userChanged()
      },
    }
  }

  /** Tries until there is an answer, for as long as the same user is logged in. */
  async function insist<Result>({ signal, check }: Transfer, attempt: (token?: string) => Promise<Result>) {
    async function checkedToken(refresh: boolean) {
      const token = await tokenOf(options, refresh)
      check(claimedUser(token, options.space))
      return token
    }
    for (let failures = 0, refresh = false; ; failures++) {
      check()
      try {
        const result = await attempt(await checkedToken(refresh))
        await checkedToken(false)
        return result
      } catch (cause) {
        // Any other error is that of a body which broke off.
        const { code, retry } = cause instanceof HoldfastError ? cause : unreachable(host.base())
        const renewable: boolean = !refresh && typeof options.token === 'function'
        if (!retry || (code === 'unauthorized' && !renewable)) throw cause
        refresh = code === 'unauthorized'
      }
      await pause(backoff(failures), signal)
    }
  }

  function put(transfer: Transfer, sessionId: string, file: Blob, onSent: (bytes: number) => void) {
    const { signal } = transfer
    const { name } = file as Partial<File>
    const via = { ...host, fetch: host.fetch ?? (globalThis.XMLHttpRequest && xhrFetch(onSent)) }
    let cuts = 0
    let path: string | undefined
    return insist(transfer, async (token): Promise<FileRef> => {
      // A refusal that comes while a body is being sent may reach a page only as a broken connection.
      const { limits, ...hello } = await greet(host, { token, signal })
      if (file.size > limits.fileBytes) {
        const sizes = `${file.size} bytes; the limit is ${limits.fileBytes}`
        throw new HoldfastError('too_large', `${name ?? 'the file'} is ${sizes}`)
      }
      path ??= `${sessionPath(sessionId)}/files/${await idOf(file, name)}${query({ name })}`
      // Only the server can tell whose a cookie is.
      transfer.check(claimedUser(token, options.space) || userOf(hello))
      try {
        const answer = await request(via, token, path, { method: 'PUT', body: file, signal })
        onSent(file.size)
        return await answer.json()
      } catch (error) {
        cuts++
        if (cuts < maxCuts || signal.aborted) throw error
        throw new HoldfastError(
          'unavailable',
          `${name ?? 'the file'} cannot be sent: ${(error as Error).message}`,
        )
      }
    })
  }

  async function upload(sessionId: string, inputs: Iterable<FileInput>, given: UploadOptions = {}) {
    const files = Array.from(inputs, (file) =>
      'url' in file && !file.fileId && file.url?.startsWith('data:') ? fromDataUrl(file.url, file) : file,
    )
    const total = files.reduce((sum, file) => sum + (file instanceof Blob ? file.size : 0), 0)
    const transfer = begin(given.signal)
    const named: FileRef[] = []
    let done = 0
    for (const file of files) {
      if (file instanceof Blob) {
        const onSent = (bytes: number) => guard(() => given.onProgress?.({ sent: done + bytes, total }))
        named.push(await put(transfer, sessionId, file, onSent))
        done += file.size
      } else {
        const { fileId, url, mediaType, name } = file
        named.push({ fileId, url: fileId ? undefined : url, mediaType, name })
      }
    }
    return named
  }

  return {
    upload,

    async prompt(sessionId, text, { files, onProgress, signal, ...fields }) {
      const session = client.session(sessionId)
      // An edit must not replace a run that began while its files were on their way.
      if (fields.replaces) fields.lastRunId ??= session.getSnapshot().run?.runId
      const named = await upload(sessionId, files, { onProgress, signal })
      const runId = fields.runId ?? randomId()
      if (signal?.aborted) throw withdrawnError()
      // Whatever fails the cancel fails the prompt too, and the caller hears that.
      const withdraw = () => session.cancel(runId).catch(() => {})
      signal?.addEventListener('abort', withdraw)
      try {
        return await session.prompt(text, { ...fields, runId, files: named })
      } finally {
        signal?.removeEventListener('abort', withdraw)
      }
    },

    async download(sessionId, fileId, signal) {
      const path = `${sessionPath(sessionId)}/files/${encodeURIComponent(fileId)}`
      const transfer = begin(signal)
      const blob = await insist(transfer, async (token) =>
        (await request(host, token, path, { signal: transfer.signal })).blob(),
      )
      return isPicture({ mediaType: blob.type })
        ? blob
        : new Blob([blob], { type: 'application/octet-stream' })
    },
  }
}

/** The same file gets the same id, so it is stored once. A page on plain HTTP has no digests. */
async function idOf(file: Blob, name = '') {
  if (!crypto.subtle) return randomId()
  const bytes = await new Blob([JSON.stringify([name, file.type]), file]).arrayBuffer().catch(() => {
    throw new HoldfastError(
      'bad_frame',
      `${name || 'the file'} cannot be read: it is a folder, or has changed`,
    )
  })
  const digest = new Uint8Array(await crypto.subtle.digest('SHA-256', bytes), 0, 16)
  return Array.from(digest, (byte) => byte.toString(16).padStart(2, '0')).join('')
}

/** Decodes by itself, since a page's policy may keep `fetch` from `data:` URLs. */
function fromDataUrl(url: string, { mediaType, name = '' }: FileRef) {
  const comma = url.indexOf(',')
  const head = url.slice('data:'.length, comma)
  const payload = url.slice(comma + 1)
  try {
    const escaped = head.endsWith(';base64') ? payload : encodeURI(payload).replaceAll('%25', '%')
    const plain = escaped.replace(/%([\da-f]{2})/gi, (_, hex) =>
      String.fromCharCode(Number.parseInt(hex, 16)),
    )
    const binary = head.endsWith(';base64') ? atob(plain) : plain
    const bytes = new Uint8Array(binary.length)
    for (let at = 0; at < bytes.length; at++) bytes[at] = binary.charCodeAt(at)
    return new File([bytes], name, { type: mediaType || head.split(';')[0] })
  } catch {
    throw new HoldfastError('bad_frame', `the data URL of ${name || 'a file'} cannot be decoded`)
  }
}

/** Stands in for `fetch`, which does not tell how much of a body has been sent. */
const xhrFetch =
  (onSent: (bytes: number) => void) =>
  (url: string, { method = 'GET', headers, body, signal }: RequestInit) =>
    new Promise<Response>((resolve, reject) => {
      const xhr = new XMLHttpRequest()
      const abort = () => xhr.abort()
      let timer = setTimeout(abort, stallMs)
      xhr.open(method, url)
      for (const [name, value] of new Headers(headers)) xhr.setRequestHeader(name, value)
      xhr.upload.onprogress = ({ loaded }) => {
        clearTimeout(timer)
        timer = setTimeout(abort, stallMs)
        onSent(loaded)
      }
      xhr.onloadend = () => {
        clearTimeout(timer)
        signal?.removeEventListener('abort', abort)
        if (xhr.status) resolve(new Response(xhr.responseText || null, { status: xhr.status }))
        else reject()
      }
      signal?.addEventListener('abort', abort)
      xhr.send(body as Blob)
    })
