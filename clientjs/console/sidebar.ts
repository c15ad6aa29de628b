import type { SessionList, SessionRow, Sessions } from '@holdfast/client'
import { ask } from './dialog.js'
import { byId, h, iconButton, setText, writes } from './dom.js'
import { bindRows, linkTo, nameOf, sessionLink } from './rows.js'

/** How often "5 min ago" is brought up to date. */
const redrawMs = 10_000

/** Runs the session list, and the title above the conversation. */
export function createSidebar(
  live: SessionList,
  sessions: Sessions,
  report: (error: unknown) => void,
  onDelete: (id: string) => void,
) {
  const more = byId('more-sessions')
  let current = ''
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

  const drawRows = bindRows(byId('sessions'), (first) => {
    let row = first
    const link = sessionLink(linkTo(row.sessionId))
    const buttons = {
      Rename: iconButton('edit', '', () => rename(row)),
      Delete: iconButton('trash', '', () => remove(row)),
    }
    return {
      element: h('li', {}, link.element, writes(h('div', 'actions', ...Object.values(buttons)))),
      update(next) {
        row = next
        link.update(row)
        link.element.ariaCurrent = row.sessionId === current ? 'page' : null
        for (const [action, button] of Object.entries(buttons)) {
          button.title = button.ariaLabel = `${action} ${nameOf(row)}`
        }
      },
    }
  })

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
    drawRows(rows)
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
