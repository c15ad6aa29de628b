import type { SessionEvent, Snapshot } from '@holdfast/client'
import { block, byId, h, setText } from './dom.js'

/** The panel keeps this many rows, so that a fast stream costs the page little. */
const maxRows = 200

/** Runs the panel of raw events. It draws once a frame, and only while it is in view. */
export function createEventPanel() {
  const list = byId('event-list')
  const scroller = byId('event-scroller')
  let unseen: (SessionEvent | string)[] = []
  let last: Snapshot | undefined

  function add(entry: SessionEvent | string) {
    if (unseen.push(entry) > 2 * maxRows) unseen = unseen.slice(-maxRows)
  }

  function draw() {
    if (!unseen.length || byId('events').hidden) return
    // The scroller is a reversed column, whose scroll position counts from its end.
    const reading = scroller.scrollTop < -2
    const height = reading ? scroller.scrollHeight : 0
    list.append(...unseen.slice(-maxRows).map(row))
    unseen = []
    if (reading) scroller.scrollTop -= scroller.scrollHeight - height
    while (list.childElementCount > maxRows) list.firstElementChild?.remove()
  }

  return {
    add,
    draw,
    clear() {
      unseen = []
      last = undefined
      list.replaceChildren()
    },
    render(snapshot: Snapshot) {
      if (last?.connection === 'open' && snapshot.connection !== 'open')
        add(`connection lost after seq ${snapshot.lastSeq}`)
      last = snapshot
      setText(byId('cursor'), snapshot.lastSeq < 0 ? '' : `seq ${snapshot.lastSeq}`)
      draw()
    },
  }
}

function row(event: SessionEvent | string) {
  if (typeof event === 'string') return h('li', 'marker', event)
  const { seq, from, type, data } = event
  const { text, name, status, outcome } = data as Record<string, unknown>
  const summary = h(
    'summary',
    {},
    h('span', 'seq', from === undefined ? `${seq}` : `${from}–${seq}`),
    h('span', `type ${type.split('.')[0]}`, type),
    h('span', 'gist', String(text ?? name ?? status ?? outcome ?? '').slice(0, 60)),
  )
  const details = h('details', {}, summary)
  details.addEventListener('toggle', () => details.append(block(event)), { once: true })
  return h('li', {}, details)
}
