import type { SessionRow, Sessions } from '@holdfast/client'
import { ask } from './dialog.js'
import { byId, h, iconButton, setText } from './dom.js'

const pageSize = 50
/** The server pushes nothing about other sessions, so the list is read again this often. */
const refreshMs = 10_000

/** The fragment of the URL that opens a session. */
export const linkTo = (sessionId: string) => `#${new URLSearchParams({ session: sessionId })}`

/** Runs the session list, and the title above the conversation. */
export function createSidebar(
  sessions: Sessions,
  report: (error: unknown) => void,
  onDelete: (id: string) => void,
) {
  const list = byId('sessions')
  const more = byId('more-sessions')
  let rows: SessionRow[] = []
  let pages = 1
  let current = ''
  let drawn = ''
  let latest = 0

  async function refresh() {
    const mine = ++latest
    const fresh = new Map<string, SessionRow>()
    let cursor: string | undefined
    try {
      for (let page = 0; page < pages && (page === 0 || cursor); page++) {
        const answer = await sessions.list({ limit: pageSize, cursor })
        for (const row of answer.sessions) fresh.set(row.sessionId, row)
        cursor = answer.next
      }
    } catch {
      // The connection's state already says why, and the last list is better than none.
      return
    }
    if (mine !== latest) return
    rows = [...fresh.values()]
    more.hidden = !cursor
    draw()
  }

  async function rename({ sessionId, title }: SessionRow) {
    const next = await ask({
      title: 'Rename session',
      input: { value: title, ariaLabel: 'Title' },
      action: 'Rename',
    })
    if (next) await sessions.rename(sessionId, next).then(refresh, report)
  }

  async function remove({ sessionId, title }: SessionRow) {
    const text = `“${title || sessionId}” will be erased, and its runs cancelled. This cannot be undone.`
    if ((await ask({ title: 'Delete session', text, action: 'Delete', danger: true })) === undefined) return
    await sessions.delete(sessionId).then(() => onDelete(sessionId), report)
    await refresh()
  }

  function item(row: SessionRow) {
    const name = row.title || row.sessionId
    const detail =
      row.status === 'idle' ? ago(row.updatedAt) : row.status === 'waiting' ? 'Needs approval' : 'Running'
    const link = h(
      'a',
      { href: linkTo(row.sessionId), ariaCurrent: row.sessionId === current ? 'page' : null },
      h('span', 'name', name),
      h('span', `note ${row.status}`, detail),
    )
    const buttons = [
      iconButton('edit', `Rename ${name}`, () => rename(row)),
      iconButton('trash', `Delete ${name}`, () => remove(row)),
    ]
    return h('li', {}, link, h('div', 'actions', ...buttons))
  }

  function draw() {
    const title = rows.find((row) => row.sessionId === current)?.title
    setText(byId('title'), title || 'New session')
    document.title = title ? `${title} · Holdfast` : 'Holdfast'
    const next = JSON.stringify([
      current,
      rows.map((row) => [row.sessionId, row.title, row.status, ago(row.updatedAt)]),
    ])
    if (next === drawn) return
    drawn = next
    const controls = () => [...list.querySelectorAll<HTMLElement>('a, button')]
    const focused = controls().indexOf(document.activeElement as HTMLElement)
    list.replaceChildren(...rows.map(item))
    controls()[focused]?.focus()
  }

  more.onclick = () => {
    pages++
    refresh()
  }
  setInterval(() => document.hidden || refresh(), refreshMs)

  return {
    refresh,
    select(sessionId: string) {
      current = sessionId
      draw()
    },
  }
}

function ago(time: number) {
  const minutes = Math.floor((Date.now() - time) / 60_000)
  if (minutes < 1) return 'Just now'
  if (minutes < 60) return `${minutes} min ago`
  if (minutes < 24 * 60) return `${Math.floor(minutes / 60)} h ago`
  return new Date(time).toLocaleDateString([], { dateStyle: 'medium' })
}
