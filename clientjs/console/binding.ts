import { type ChatNode, createSlots, type Plugin, type Session, type Slots } from '@holdfast/client'
import { block, h } from './dom.js'

/** What a renderer gives. With `update` it is changed in place; without, it is drawn anew. */
export interface Drawn {
  element: HTMLElement
  update?(node: never): void
  /** Hears that the user's unsent answers have changed. */
  onAnswering?(): void
}

export type ConsoleSlots = Slots<Drawn>
export type ConsolePlugin = Plugin<Drawn>

/** The console's slots. Their fallbacks show any node and any tool as data. */
export function declareSlots(): ConsoleSlots {
  const slots = createSlots<Drawn>()
  const labelled = (label: string, value: unknown) =>
    value !== undefined && h('div', 'data', h('span', 'label', label), block(value))
  slots.declare('chat.node', {
    kind: 'keyed',
    fallback: ({ node }) => ({ element: h('div', 'card', block(node)) }),
  })
  slots.declare('tool.view', {
    kind: 'keyed',
    fallback: ({ node }) => ({
      element: h('div', {}, labelled('Arguments', node.args), labelled('Result', node.output ?? undefined)),
    }),
  })
  slots.declare('custom.view', {
    kind: 'keyed',
    fallback: ({ node }) => ({ element: h('div', 'card', labelled(node.name, node.value)) }),
  })
  return slots
}

/** Nodes stand in groups of this many, so that a frame lays out and paints one group and not all nodes. */
const groupSize = 64

/** Keeps `container` in step with a list of nodes. Only a node whose identity changed is touched. */
export function bindNodes(container: HTMLElement, slots: ConsoleSlots, session: Session) {
  let shown: readonly ChatNode[] = []
  const drawn = new Map<string, { node: ChatNode; host: HTMLElement; view?: Drawn }>()

  function draw(node: ChatNode) {
    const entry = drawn.get(node.id) ?? { node, host: h('div', node.subagentId ? 'node nested' : 'node') }
    drawn.set(node.id, entry)
    entry.node = node
    if (!entry.view) Object.assign(entry.host.dataset, { kind: node.kind, id: node.id, seq: node.seq })
    if (entry.host.dataset.status !== node.status) entry.host.dataset.status = node.status
    try {
      if (entry.view?.update) {
        entry.view.update(node as never)
        return entry.host
      }
    } catch (error) {
      console.error(error)
    }
    ;[entry.view] = slots.render('chat.node', { node, session }, node.kind)
    entry.host.replaceChildren(entry.view?.element ?? '')
    return entry.host
  }

  function erase({ id }: ChatNode) {
    const host = drawn.get(id)?.host
    const group = host?.parentElement
    host?.remove()
    if (!group?.firstChild) group?.remove()
    drawn.delete(id)
  }

  function insert(node: ChatNode, side: 'append' | 'prepend') {
    let group = side === 'append' ? container.lastElementChild : container.firstElementChild
    if (!group || group.childElementCount >= groupSize) {
      const fresh = h('div', 'group')
      container[side](fresh)
      // Once the browser knows its height, it may skip the group while it is out of view.
      requestAnimationFrame(() => requestAnimationFrame(() => fresh.classList.add('measured')))
      group = fresh
    }
    group[side](draw(node))
  }

  function render(nodes: readonly ChatNode[]) {
    if (nodes === shown) return
    // A view grows at either end, and shrinks only at its tail or all at once.
    const older = Math.max(0, shown.length ? nodes.findIndex((node) => node.id === shown[0]?.id) : 0)
    let kept = 0
    for (; kept < shown.length; kept++) {
      const node = nodes[older + kept]
      if (node === shown[kept]) continue
      if (!node || node.id !== shown[kept]?.id) break
      draw(node)
    }
    shown.slice(kept).forEach(erase)
    for (const node of nodes.slice(0, older).reverse()) insert(node, 'prepend')
    for (const node of nodes.slice(older + kept)) insert(node, 'append')
    shown = nodes
  }

  function onAnswering() {
    for (const { view } of drawn.values()) view?.onAnswering?.()
  }

  return { render, onAnswering, clear: () => render([]) }
}
