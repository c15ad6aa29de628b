import type { FileRef, PromptOptions, Session } from '@holdfast/client'
import type { FileInput, Files } from '@holdfast/client/files'
import { byId, h, icon, iconButton } from './dom.js'

/** The files in each session's box, and the rows of its uploads. Unlike a text, they do not outlive the page. */
const trays = new Map<string, { attached: File[]; uploads: Set<HTMLElement> }>()
let shown: string | undefined

function draw() {
  const tray = trays.get(shown ?? '')
  if (!tray) return
  const chips = tray.attached.map((file) => {
    const remove = iconButton('close', `Remove ${file.name}`, () => {
      tray.attached = tray.attached.filter((other) => other !== file)
      draw()
      byId('prompt').focus()
    })
    return h('li', 'attachment', icon('file'), h('span', 'name', file.name), remove)
  })
  byId('attachments').replaceChildren(...tray.uploads, ...chips)
  byId('attachments').hidden = !chips.length && !tray.uploads.size
}

/** Takes files that are picked, pasted or dropped for one session, until `signal` aborts. */
export function openAttachments(session: Session, files: Files, signal: AbortSignal) {
  const picker = byId<HTMLInputElement>('picker')
  const tray = trays.get(session.id) ?? { attached: [], uploads: new Set() }
  trays.set(session.id, tray)
  shown = session.id

  function add(list?: Iterable<File> | null) {
    if (document.body.classList.contains('read-only')) return
    tray.attached = [...tray.attached, ...(list ?? [])]
    draw()
    byId('prompt').focus()
  }

  function onPick() {
    add(picker.files)
    picker.value = '' // so that the same file can be picked again
  }

  function onPaste(event: ClipboardEvent) {
    const { files, types = [] } = event.clipboardData ?? {}
    // An office program adds a picture of the text that was copied.
    if (!files?.length || (types.includes('text/plain') && types.includes('text/html'))) return
    event.preventDefault()
    add(files)
  }

  function onDrag(event: DragEvent) {
    if (!event.dataTransfer?.types.includes('Files')) return
    event.preventDefault() // or the browser would leave the page for the file
    if (event.type === 'drop') add(event.dataTransfer.files)
  }

  byId('attach').addEventListener('click', () => picker.click(), { signal })
  picker.addEventListener('change', onPick, { signal })
  byId('prompt').addEventListener('paste', onPaste, { signal })
  addEventListener('dragover', onDrag, { signal })
  addEventListener('drop', onDrag, { signal })
  draw()

  return {
    isEmpty: () => !tray.attached.length,
    /** Empties the box. */
    take: () => tray.attached.splice(0),
    /** Sends a prompt with its files, and shows how far they have come. If that fails, they go back into the box. */
    async prompt(text: string, inputs: readonly FileInput[], options: PromptOptions) {
      const fresh = inputs.filter((file) => file instanceof File)
      if (!fresh.length)
        return session.prompt(text, { ...options, files: inputs.length ? (inputs as FileRef[]) : undefined })
      const control = new AbortController()
      const bar = h('progress', { ariaLabel: 'Upload' })
      const names = h('span', 'name', fresh.map(({ name }) => name).join(', '))
      const row = h(
        'li',
        'file',
        names,
        bar,
        iconButton('close', 'Stop the upload', () => control.abort()),
      )
      tray.uploads.add(row)
      draw()
      try {
        return await files.prompt(session.id, text, {
          ...options,
          files: inputs,
          signal: control.signal,
          onProgress: ({ sent, total }) => Object.assign(bar, { max: total || 1, value: sent }),
        })
      } catch (error) {
        const stopped = control.signal.aborted
        if (stopped || (error as { code: string }).code !== 'cancelled') tray.attached.unshift(...fresh)
        throw stopped ? new Error('The upload was stopped.') : error
      } finally {
        tray.uploads.delete(row)
        draw()
      }
    },
  }
}
