import type { FileInfo } from '@holdfast/client'
import { type Files, isPicture } from '@holdfast/client/files'
import type { ConsolePlugin } from '../binding.js'
import { h, icon } from '../dom.js'

/** Draws one file of a session. */
export type DrawFile = (sessionId: string, file: FileInfo) => HTMLElement

/** How long a download's URL stays good, for the browser to begin it. */
const saveMs = 60_000

const sizeOf = (bytes: number) =>
  bytes < 1e6 ? `${Math.ceil(bytes / 1e3)} kB` : `${(bytes / 1e6).toFixed(1)} MB`

/** A stored file is a button that saves it, below its picture if it is one. One elsewhere is a link, and is never loaded. */
export const drawFile =
  (files: Files, report: (error: unknown) => void): DrawFile =>
  (sessionId, file) => {
    const { fileId, url, mediaType, name = mediaType, bytes = 0 } = file
    const label = [icon('file'), h('span', 'name', name)]
    if (url?.startsWith('https://'))
      return h('a', { className: 'attachment', href: url, target: '_blank', rel: 'noreferrer' }, ...label)
    if (!fileId) return h('span', 'attachment', ...label, h('span', 'note', 'not kept'))

    const open = async () => URL.createObjectURL(await files.download(sessionId, fileId))
    async function save() {
      const href = await open()
      h('a', { href, download: file.name ?? fileId }).click()
      setTimeout(() => URL.revokeObjectURL(href), saveMs)
    }
    const props = {
      type: 'button' as const,
      className: 'attachment',
      title: 'Save',
      onclick: () => save().catch(report),
    }
    const button = h('button', props, ...label, h('span', 'note', sizeOf(bytes)))
    if (!isPicture(file)) return button

    const image = h('img', { alt: name, onerror: () => image.remove() })
    // The image keeps its bytes once it has them.
    for (const type of ['load', 'error']) image.addEventListener(type, () => URL.revokeObjectURL(image.src))
    open().then((src) => Object.assign(image, { src }), report)
    return h('div', 'picture', image, button)
  }

/** Draws the files that an agent or a tool put out. */
export const fileNodes =
  (draw: DrawFile): ConsolePlugin =>
  ({ register }) => {
    register('chat.node', { key: 'file' }, ({ node, session }) => ({
      element: h('div', 'files', draw(session.id, node)),
    }))
  }
