import type { SessionFilter, SessionRow, Sessions } from '@holdfast/client'
import { ask } from './dialog.js'
import { byId, h } from './dom.js'
import { bindRows, linkTo, sessionLink } from './rows.js'

const pageSize = 50
/** A watch covers one space, so the list of all spaces is read again this often. */
const refreshMs = 10_000
const scopes = {
  here: 'This space',
  all: 'All spaces',
  running: 'All running',
  waiting: 'All waiting',
  failed: 'All failed',
}
type Scope = keyof typeof scopes

/** The address of this page in a space, or in the token's own. */
function pageOf(space?: string) {
  const settings = new URLSearchParams(location.search)
  if (space === undefined) settings.delete('space')
  else settings.set('space', space)
  return `${location.pathname}${settings.size ? `?${settings}` : ''}`
}

/** Gives an admin's sidebar the sessions of all spaces, and in a space that was named, a way to erase it. */
export function createOperator(
  sessions: Sessions,
  space: string | undefined,
  report: (error: unknown) => void,
) {
  const key = `holdfast scope ${location.pathname}`
  const options = Object.entries(scopes).map(([value, label]) => h('option', { value }, label))
  const select = h('select', { ariaLabel: 'Sessions to list' }, ...options)
  const list = h('ul', { ariaLabel: 'Sessions of all spaces' })
  const more = h('button', { type: 'button', className: 'quiet', hidden: true }, 'Show more')
  const none = h('p', { className: 'note', hidden: true }, 'No sessions')
  const rows = h('div', 'rows', list, none, more)
  const ownRows = byId('sessions').parentElement as HTMLElement
  let pages = 1
  let latest = 0
  /** While a read is on its way: when it counts as lost. Until then only the user begins another. */
  let readingUntil = 0

  async function read(status: SessionFilter['status']) {
    const found: SessionRow[] = []
    let cursor: string | undefined
    for (let page = 0; page < pages && (page === 0 || cursor); page++) {
      const answer = await sessions.listAll({ status, limit: pageSize, cursor })
      found.push(...answer.sessions)
      cursor = answer.next
    }
    return { found, cursor }
  }

  async function refresh() {
    const mine = ++latest
    const scope = select.value as Scope
    rows.hidden = scope === 'here'
    ownRows.hidden = !rows.hidden
    if (scope === 'here') return
    readingUntil = Date.now() + refreshMs
    const { found, cursor } = await read(scope === 'all' ? undefined : scope).finally(() => {
      readingUntil = 0
    })
    if (mine !== latest) return
    more.hidden = !cursor
    none.hidden = found.length > 0
    drawRows(found)
  }

  const drawRows = bindRows(list, (row) => {
    const link = sessionLink(pageOf(row.space) + linkTo(row.sessionId), h('span', 'note space', row.space))
    return { ...link, element: h('li', {}, link.element) }
  })

  async function erase(name: string) {
    const text = `Each session of “${name}” will be erased, and its runs cancelled. This cannot be undone.`
    if ((await ask({ title: 'Erase space', text, action: 'Erase', danger: true })) === undefined) return
    await sessions.eraseSpace(name)
    location.assign(pageOf())
  }

  const visit = (name: string) =>
    h(
      'div',
      'visit',
      h('span', { className: 'note space', title: name }, `In ${name}`),
      h('a', { href: pageOf(), className: 'leave' }, 'Leave'),
      h(
        'button',
        { type: 'button', className: 'quiet', onclick: () => erase(name).catch(report) },
        'Erase space',
      ),
    )

  select.value = sessionStorage.getItem(key) ?? 'here'
  select.onchange = () => {
    sessionStorage.setItem(key, select.value)
    pages = 1
    drawRows([])
    refresh().catch(report)
  }
  more.onclick = () => {
    pages++
    refresh().catch(report)
  }
  ownRows.before(h('div', { id: 'operator' }, space !== undefined && visit(space), select))
  ownRows.after(rows)
  refresh().catch(report)
  // If this fails, the connection's state says why, and the last list is better than none.
  const refreshQuietly = () => document.hidden || Date.now() < readingUntil || refresh().catch(() => {})
  setInterval(refreshQuietly, refreshMs)
  return { refresh: refreshQuietly }
}
