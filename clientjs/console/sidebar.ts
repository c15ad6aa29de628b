import type { SessionList, SessionRow, Sessions } from '@holdfast/client'
import { ask } from './dialog.js'
import { byId, h, iconButton, setText, writes } from './dom.js'

/** How often "5 min ago" is brought up to date. */
const redrawMs = 10_000

/** The fragment of the URL that opens a session. */
export const linkTo = (sessionId: string) => `#${new URLSearchParams({ session: sessionId })}`

/** Runs the session list, and the title above the conversation. */
export function createSidebar(
  live: SessionList,
  sessions: Sessions,
  report: (error: unknown) => void,
  onDelete: (id: string) => void,
) {
  const list = byId('sessions')
  const more = byId('more-sessions')
  let current = ''
  let drawn = ''
  /** The open session's title, where its row is beyond the pages that are shown. */
  let beyond: { sessionId: string; title?: string } | undefined

  async function rename({ sessionId, title }: SessionRow) {
    const next = await ask({
      title: 'Rename session',
      input: { value: title, ariaLabel: 'Title', pattern: '.*\\S.*', title: 'A title cannot be blank.' },
      action: 'Rename',
    })
    if (next) await sessions.rename(sessionId, next.trim()).catch(report)
  }

  async function remove({ sessionId, title }: SessionRow) {
    const text = `“${title || sessionId}” will be erased, and its runs cancelled. This cannot be undone.`
    if ((await ask({ title: 'Delete session', text, action: 'Delete', danger: true })) === undefined) return
    await sessions.delete(sessionId).then(() => onDelete(sessionId), report)
  }

  function item(row: SessionRow) {
    const name = row.title || row.sessionId
    const link = h(
      'a',
      { href: linkTo(row.sessionId), ariaCurrent: row.sessionId === current ? 'page' : null },
      h('span', 'name', name),
      detailOf(row),
    )
    const buttons = [
      iconButton('edit', `Rename ${name}`, () => rename(row)),
      iconButton('trash', `Delete ${name}`, () => remove(row)),
    ]
    return h('li', {}, link, writes(h('div', 'actions', ...buttons)))
  }

  function titleBeyond() {
    if (beyond?.sessionId !== current) {
      const asked: typeof beyond = { sessionId: current }
      beyond = asked
      const show = (row: SessionRow) => {
        asked.title = row.title
        draw()
      }
      sessions.get(current).then(show, () => {}) // a new session has no row
    }
    return beyond.title
  }

  function draw() {
    const { sessions: rows, hasMore } = live.getSnapshot()
    more.hidden = !hasMore
    const title = rows.find((row) => row.sessionId === current)?.title ?? (hasMore ? titleBeyond() : '')
    setText(byId('title'), title || 'New session')
    document.title = title ? `${title} · Holdfast` : 'Holdfast'
    const next = JSON.stringify([
      current,
      rows.map((row) => [row.sessionId, row.title, stateOf(row), ago(row.updatedAt)]),
    ])
    if (next === drawn) return
    drawn = next
    redraw(list, rows.map(item))
  }

  more.onclick = live.loadMore
  live.subscribe(draw)
  setInterval(draw, redrawMs)

  return {
    select(sessionId: string) {
      current = sessionId
      draw()
    },
  }
}

/** Replaces a list's items, and keeps the keyboard's place in it. */
export function redraw(list: HTMLElement, items: HTMLElement[]) {
  const controls = () => [...list.querySelectorAll<HTMLElement>('a, button')]
  const focused = controls().indexOf(document.activeElement as HTMLElement)
  list.replaceChildren(...items)
  controls()[focused]?.focus()
}

const stateOf = ({ status, lastRun }: SessionRow) =>
  status === 'idle' && lastRun?.outcome === 'failed' ? 'failed' : status

/** The line below a session's name. */
export function detailOf(row: SessionRow) {
  const state = stateOf(row)
  const since = ago(row.updatedAt)
  const labels = { idle: since, failed: `Failed · ${since}`, waiting: 'Needs approval', running: 'Running' }
  return h('span', `note ${state}`, labels[state])
}

function ago(time: number) {
  const minutes = Math.floor((Date.now() - time) / 60_000)
  if (minutes < 1) return 'Just now'
  if (minutes < 60) return `${minutes} min ago`
  if (minutes < 24 * 60) return `${Math.floor(minutes / 60)} h ago`
  return new Date(time).toLocaleDateString([], { dateStyle: 'medium' })
}
