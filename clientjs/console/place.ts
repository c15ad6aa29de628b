/** Where a reader is: the node at the top of the view, and how far below that edge it starts. */
export interface Place {
  nodeId: string
  seq: number
  offset: number
}

const keyOf = (sessionId: string) => `holdfast place ${location.pathname}${location.search} ${sessionId}`

/** The place at which this tab left a session, unless that was its end. */
export const loadPlace = (sessionId: string): Place | null =>
  JSON.parse(sessionStorage.getItem(keyOf(sessionId)) ?? 'null')

export function savePlace(sessionId: string, place: Place | null) {
  if (place) sessionStorage.setItem(keyOf(sessionId), JSON.stringify(place))
  else sessionStorage.removeItem(keyOf(sessionId))
}

/** How far below the top of the view an element starts. */
export const offsetIn = (scroller: HTMLElement, element: Element) =>
  element.getBoundingClientRect().top - scroller.getBoundingClientRect().top

export function placeIn(scroller: HTMLElement): Place | null {
  const { top } = scroller.getBoundingClientRect()
  const firstInView = (parent: Element | undefined, selector: string) =>
    [...(parent?.querySelectorAll<HTMLElement>(selector) ?? [])].find(
      (element) => element.getBoundingClientRect().bottom > top,
    )
  const node = firstInView(firstInView(scroller, '.group'), '.node')
  if (!node) return null
  return {
    nodeId: node.dataset.id as string,
    seq: Number(node.dataset.seq),
    offset: offsetIn(scroller, node),
  }
}
