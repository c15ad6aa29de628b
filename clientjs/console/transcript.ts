import type { Session, Snapshot, WaitingPrompt } from '@holdfast/client'
import { bindNodes, type ConsoleSlots } from './binding.js'
import { byId, h, iconButton, writes } from './dom.js'
import { loadPlace, offsetIn, placeIn, savePlace } from './place.js'
import { openRetrying } from './retrying.js'

/** Within this many pixels of the end, the page follows the stream. */
const followPx = 40
/** Within this many pixels of the top, older runs are loaded. */
const loadPx = 300

/** Shows one session's conversation until `signal` aborts, and gives the function that draws a snapshot. */
export function openTranscript(
  session: Session,
  slots: ConsoleSlots,
  signal: AbortSignal,
  report: (error: unknown) => void,
) {
  const scroller = byId('scroller')
  const container = byId('nodes')
  const older = byId('older')
  const latest = byId('latest')
  const list = bindNodes(container, slots, session)
  const showRetrying = openRetrying(signal)
  let shown: Snapshot | undefined
  /** Where the reader left this session, until the view is back there. */
  let place = loadPlace(session.id)
  let following = true
  let lastTop = 0

  function scrollTo(top: number) {
    scroller.scrollTop = top
    lastTop = scroller.scrollTop
  }

  /** Only the reader scrolls up. Their scroll event comes late, so this also runs before each draw. */
  function track() {
    const top = scroller.scrollTop
    if (scroller.scrollHeight - top - scroller.clientHeight < (top < lastTop ? 2 : followPx)) following = true
    else if (top < lastTop) following = false
    lastTop = top
    if (latest.hidden !== following) latest.hidden = following
  }

  function follow() {
    following = latest.hidden = true
    scrollTo(byId('welcome').hidden ? scroller.scrollHeight : 0)
  }

  function returnToPlace({ synced, hasMore, firstSeq }: Snapshot) {
    if (!place || !synced || (hasMore && firstSeq > place.seq)) return
    const node = container.querySelector(`[data-id="${CSS.escape(place.nodeId)}"]`)
    if (node) {
      following = latest.hidden = false
      scrollTo(scroller.scrollTop + offsetIn(scroller, node) - place.offset)
    }
    place = null
  }

  const leave = () => savePlace(session.id, place ?? (following ? null : placeIn(scroller)))

  /** A button that is used up hands the focus to its node, so that the keyboard keeps its place. */
  function keepFocus({ target }: Event) {
    const button = (target as Element).closest('.answer button, #waiting button')
    const holder = button && (button.closest<HTMLElement>('.node') ?? scroller)
    if (holder && holder !== scroller) holder.tabIndex = -1
    holder?.focus({ preventScroll: true })
  }

  function loadIfNear() {
    const wanted = place || scroller.scrollTop < loadPx
    if (shown?.hasMore && shown.synced && shown.connection === 'open' && wanted) {
      // The button is still there to try again, and to show why.
      session.loadOlder().catch(() => {})
    }
  }

  function waitingRow(label: string, { runId, text, files = [] }: WaitingPrompt) {
    const withdraw = iconButton('close', 'Withdraw', () => session.cancel(runId).catch(report))
    const leaving = session.getSnapshot().cancelling.some((cancel) => cancel.runId === runId)
    withdraw.disabled = leaving
    return h(
      'div',
      `prompt ${label.toLowerCase()}`,
      writes(withdraw),
      h('span', 'label', leaving ? 'Withdrawing…' : label),
      h('div', 'bubble', [...files.map(({ name }) => `[${name ?? 'file'}]`), text].join(' ')),
    )
  }

  function render(snapshot: Snapshot) {
    const { nodes, queued, pending, cancelling } = snapshot
    if (scroller.scrollTop !== lastTop) track()
    if (snapshot.epoch !== shown?.epoch) list.clear()
    const anchor = snapshot.firstSeq !== shown?.firstSeq ? container.querySelector('.node') : null
    const anchorTop = anchor?.getBoundingClientRect().top ?? 0

    list.render(nodes)
    if (snapshot.answering !== shown?.answering) list.onAnswering()
    showRetrying(snapshot)
    if (queued !== shown?.queued || pending !== shown.pending || cancelling !== shown.cancelling) {
      byId('waiting').replaceChildren(
        ...queued.map((prompt) => waitingRow('Queued', prompt)),
        ...pending.map((prompt) => waitingRow('Sending', prompt)),
      )
    }
    older.hidden = !snapshot.hasMore
    byId('welcome').hidden = !snapshot.synced || nodes.length + queued.length + pending.length > 0

    if (following || pending.length > (shown?.pending.length ?? 0)) follow()
    else if (anchor?.isConnected)
      scrollTo(scroller.scrollTop + anchor.getBoundingClientRect().top - anchorTop)
    shown = snapshot
    returnToPlace(snapshot)
    loadIfNear()
  }

  const onScroll = () => {
    track()
    loadIfNear()
  }
  scroller.tabIndex = 0
  scroller.addEventListener('scroll', onScroll, { signal })
  scroller.addEventListener('click', keepFocus, { signal, capture: true })
  addEventListener('pagehide', leave, { signal })
  latest.addEventListener('click', follow, { signal })
  older.addEventListener('click', () => session.loadOlder().catch(report), { signal })
  const resizes = new ResizeObserver(() => following && follow())
  resizes.observe(scroller)
  const unsubscribe = slots.subscribe(() => {
    list.clear()
    render(session.getSnapshot())
  })
  signal.addEventListener('abort', () => {
    leave()
    resizes.disconnect()
    unsubscribe()
    list.clear()
  })
  return render
}
