import type { SessionRow } from '@holdfast/client'
import { h, setText } from './dom.js'

/** The fragment of the URL that opens a session. */
export const linkTo = (sessionId: string) => `#${new URLSearchParams({ session: sessionId })}`

export const nameOf = (row: SessionRow) => row.title || row.sessionId

/** The element of one session, and the function that brings it up to date. */
interface Item {
  element: HTMLElement
  update(row: SessionRow): void
}

/**
 * Gives the function that draws sessions in `list`. Each keeps its element, so that a change takes
 * away neither the focus nor a click that has begun.
 */
export function bindRows(list: HTMLElement, make: (row: SessionRow) => Item) {
  let items = new Map<string, Item>()
  return (rows: readonly SessionRow[]) => {
    const focused = list.querySelector<HTMLElement>(':focus')
    const place = [...list.children].findIndex((child) => child.contains(focused))
    const before = items
    items = new Map()
    for (const row of rows) {
      const key = `${row.space} ${row.sessionId}`
      const item = before.get(key) ?? make(row)
      item.update(row)
      items.set(key, item)
    }
    for (const [key, { element }] of before) if (!items.has(key)) element.remove()
    let next = list.firstElementChild
    for (const { element } of items.values()) {
      if (element === next) next = next.nextElementSibling
      else list.insertBefore(element, next)
    }
    // An element that moves loses the focus. One that is gone leaves it to the row in its place.
    if (focused?.isConnected) focused.focus({ preventScroll: true })
    else list.children[place]?.querySelector('a')?.focus()
  }
}

/** A link with a session's name, then `more`, and then its state. */
export function sessionLink(href: string, ...more: HTMLElement[]): Item {
  const [name, detail] = [h('span', 'name'), h('span')]
  return {
    element: h('a', { href }, name, ...more, detail),
    update(row) {
      const state = row.status === 'idle' && row.lastRun?.outcome === 'failed' ? 'failed' : row.status
      const since = ago(row.updatedAt)
      const labels = {
        idle: since,
        failed: `Failed · ${since}`,
        waiting: 'Needs approval',
        running: 'Running',
      }
      setText(name, nameOf(row))
      setText(detail, labels[state])
      detail.className = `note ${state}`
    },
  }
}

const dates = new Intl.DateTimeFormat([], { dateStyle: 'medium' })

function ago(time: number) {
  const minutes = Math.floor((Date.now() - time) / 60_000)
  if (minutes < 1) return 'Just now'
  if (minutes < 60) return `${minutes} min ago`
  if (minutes < 24 * 60) return `${Math.floor(minutes / 60)} h ago`
  return dates.format(time)
}
