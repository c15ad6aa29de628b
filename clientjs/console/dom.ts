type Child = Node | string | false | undefined

/** Makes an element. Strings become text nodes, and the page has no other way to make content. */
export function h<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  props: Partial<HTMLElementTagNameMap[Tag]> | string = {},
  ...children: Child[]
): HTMLElementTagNameMap[Tag] {
  const element = Object.assign(
    document.createElement(tag),
    typeof props === 'string' ? { className: props } : props,
  )
  element.append(...children.filter((child): child is Node | string => !!child))
  return element
}

/** An element of index.html. */
export const byId = <Element extends HTMLElement = HTMLElement>(id: string) =>
  document.getElementById(id) as Element

/** Sets text only if it differs, which keeps a selection in it, and a screen reader quiet. */
export function setText(element: HTMLElement, text: string) {
  if (element.textContent !== text) element.textContent = text
}

/** Shows a status as a coloured label. */
export function setBadge(element: HTMLElement, status: string, label = status) {
  if (element.dataset.status !== status) element.dataset.status = status
  setText(element, label)
}

/** JSON for reading. A string stands as it is. */
const pretty = (value: unknown) =>
  typeof value === 'string' ? value : (JSON.stringify(value, null, 2) ?? '')

/** A block of data. It may scroll, so the keyboard can reach it. */
export const block = (value: unknown) => h('pre', { tabIndex: 0 }, pretty(value))

/** Strokes on a 16 by 16 grid. */
const paths = {
  branch: 'M4 2v6a3 3 0 0 0 3 3h6M10.5 8.5 13 11l-2.5 2.5',
  check: 'M3 8.5 6.5 12 13 4.5',
  close: 'M4 4l8 8M12 4l-8 8',
  copy: 'M6 6h7.5v7.5H6zM10 3.5v-1H2.5V10h1',
  down: 'M8 3v10M4 9l4 4 4-4',
  edit: 'M3 13l.7-3L11 2.7 13.3 5 6 12.3zM9.5 4.2l2.3 2.3',
  file: 'M4 2h5l3.5 3.5V14H4zM9 2v3.5h3.5',
  list: 'M6 4h8M6 8h8M6 12h8M2.5 4h.1M2.5 8h.1M2.5 12h.1',
  menu: 'M2.5 4h11M2.5 8h11M2.5 12h11',
  plug: 'M6 2v3M10 2v3M4 5h8v2.5a4 4 0 0 1-8 0zM8 11.5V14',
  plus: 'M8 3v10M3 8h10',
  redo: 'M13 8a5 5 0 1 1-1.7-3.8L13 5.7M13 2.5v3.2H9.8',
  shield: 'M8 2l5 1.8V8c0 3-2.2 5-5 6-2.8-1-5-3-5-6V3.8z',
  stop: 'M4.5 4.5h7v7h-7z',
  tool: 'M3 4.5 6.5 8 3 11.5M8.5 12H13',
  trash: 'M3 4.5h10M6.5 4.5v-2h3v2M4.5 4.5l.5 9h6l.5-9',
  up: 'M8 13V3M4 7l4-4 4 4',
}

export type IconName = keyof typeof paths

/** A decorative icon. */
export function icon(name: IconName) {
  const namespace = 'http://www.w3.org/2000/svg'
  const svg = document.createElementNS(namespace, 'svg')
  svg.setAttribute('viewBox', '0 0 16 16')
  svg.ariaHidden = 'true'
  svg.appendChild(document.createElementNS(namespace, 'path')).setAttribute('d', paths[name])
  return svg
}

/** A button that shows only an icon. */
export const iconButton = (name: IconName, label: string, onclick: () => void) =>
  h('button', { type: 'button', className: 'icon', title: label, ariaLabel: label, onclick }, icon(name))

/** How long a Copy button shows how it went. */
const copiedMs = 1500

/** A button that copies the text which `read` gives at the click. */
export function copyButton(label: string, read: (button: HTMLElement) => string) {
  function show(name: IconName, title: string) {
    button.title = button.ariaLabel = title
    button.replaceChildren(icon(name))
  }
  const button = iconButton('copy', label, async () => {
    try {
      await navigator.clipboard.writeText(read(button))
      show('check', 'Copied')
      setTimeout(show, copiedMs, 'copy', label)
    } catch {
      show('close', 'Not copied: the browser allows it only over HTTPS, and with your permission')
    }
  })
  return button
}

/** Marks a control that a read-only view hides. */
export function writes<Control extends HTMLElement>(control: Control) {
  control.classList.add('writes')
  return control
}
