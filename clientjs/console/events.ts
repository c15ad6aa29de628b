import type { Session, SessionEvent, Snapshot } from '@holdfast/client'
import { block, byId, h, setText } from './dom.js'

/** An event, or a remark between events. */
type Entry = SessionEvent | string

/** The panel keeps this many rows, so that a fast stream costs the page little. */
const maxRows = 150

/** Nobody reads rows faster than this, and frames belong to the conversation. */
const drawMs = 200

/** Runs the panel of raw events. It draws only while it is in view. */
export function createEventPanel() {
  const list = byId('event-list')
  const scroller = byId('event-scroller')
  /** A session that is opened again fetches only its tail, so its earlier rows are kept beside it. */
  const kept = new WeakMap<Session, Entry[]>()
  let entries: Entry[] = []
  let undrawn = 0
  let last: Snapshot | undefined
  let due = false

  function add(entry: Entry) {
    undrawn++
    if (entries.push(entry) > 2 * maxRows) entries.splice(0, maxRows)
  }

  function draw() {
    due = false
    setText(byId('cursor'), last && last.lastSeq >= 0 ? `seq ${last.lastSeq}` : '')
    if (!undrawn || byId('events').hidden) return
    // The scroller is a reversed column, whose scroll position counts from its end.
    const reading = scroller.scrollTop < -2
    const fromTop = reading ? scroller.scrollHeight + scroller.scrollTop : 0
    list.append(...entries.slice(-Math.min(undrawn, maxRows)).map(row))
    undrawn = 0
    if (reading) scroller.scrollTop = fromTop - scroller.scrollHeight
    while (list.childElementCount > maxRows) list.firstElementChild?.remove()
  }

  return {
    add,
    draw,
    open(session: Session) {
      entries = kept.get(session) ?? []
      kept.set(session, entries)
      undrawn = entries.length
      last = undefined
      list.replaceChildren()
    },
    render(snapshot: Snapshot) {
      if (last?.connection === 'open' && snapshot.connection !== 'open') {
        add(`connection lost after seq ${snapshot.lastSeq}`)
      }
      if (last?.synced && snapshot.lastSeq < last.lastSeq) add('the log was deleted or replaced')
      last = snapshot
      if (!due) setTimeout(draw, drawMs)
      due = true
    },
  }
}

function row(event: Entry) {
  if (typeof event === 'string') return h('li', 'marker', event)
  const { seq, from, type, data } = event
  const { text, name, status, outcome } = data as Record<string, unknown>
  const summary = h(
    'button',
    { type: 'button', ariaExpanded: 'false' },
    h('span', 'seq', from === undefined ? `${seq}` : `${from}–${seq}`),
    h('span', `type ${type.split('.')[0]}`, type),
    h('span', 'gist', String(text ?? name ?? status ?? outcome ?? '').slice(0, 60)),
  )
  summary.onclick = () => {
    const open = summary.nextElementSibling
    summary.ariaExpanded = `${!open}`
    if (open) open.remove()
    else summary.after(block(event))
  }
  return h('li', {}, summary)
}
