import { byId, h } from './dom.js'

interface Question {
  title: string
  text?: string
  input?: Partial<HTMLInputElement>
  action: string
  danger?: boolean
}

/** Asks in a modal dialog. Resolves to the input's value (empty if it has none), or to nothing if dismissed. */
export function ask({ title, text, input, action, danger }: Question): Promise<string | undefined> {
  const dialog = byId<HTMLDialogElement>('dialog')
  const field = input && h('input', { required: true, ...input })
  const onsubmit = (event: Event) => {
    event.preventDefault()
    dialog.close('yes')
  }
  dialog.replaceChildren(
    h(
      'form',
      { onsubmit },
      h('h2', { id: 'dialog-title' }, title),
      text && h('p', {}, text),
      field,
      h(
        'div',
        'controls',
        h('button', { type: 'button', onclick: () => dialog.close() }, 'Cancel'),
        h('button', danger ? 'primary danger' : 'primary', action),
      ),
    ),
  )
  dialog.returnValue = ''
  dialog.showModal()
  field?.select()
  return new Promise((resolve) => {
    dialog.onclose = () => resolve(dialog.returnValue ? (field?.value ?? '') : undefined)
  })
}
