import { guard } from './errors.js'
import type { Session } from './session.js'
import { createStore, type Readable } from './store.js'
import type { ChatNode, CustomNode, ToolCallNode } from './view.js'

/** The props of a slot that draws one node. */
export interface NodeProps<Node = ChatNode> {
  node: Node
  session: Session
}

/** The props of each slot, by its name. Extend it to add slots of your own. */
export interface ChatSlots {
  /** Keyed by the node's kind. */
  'chat.node': NodeProps
  /** Keyed by the tool's name. */
  'tool.view': NodeProps<ToolCallNode>
  /** Keyed by the `custom` event's name. */
  'custom.view': NodeProps<CustomNode>
}

/** Draws a slot's props as whatever the binding takes: a DOM node, a React element, a string. */
export type Renderer<Props, Output> = (props: Props) => Output

/** A renderer that is registered under a kind of node gets that kind's type. */
type Narrowed<Props, Key> = Props extends { node: infer Node }
  ? [Extract<Node, { kind: Key }>] extends [never]
    ? Props
    : Omit<Props, 'node'> & { node: Extract<Node, { kind: Key }> }
  : Props

/** How a slot chooses among its renderers. */
export interface SlotOptions<Props, Output> {
  /** `keyed`: the latest for the key. `single`: the latest. `list`: all, by `order`. */
  kind: 'keyed' | 'single' | 'list'
  /** Draws when no renderer fits, and in the place of one that throws. */
  fallback?: Renderer<Props, Output>
}

/** Named places that a page leaves open, and the renderers that fill them. Its snapshot counts changes. */
export interface Slots<Output = unknown, Props = ChatSlots> extends Readable<number> {
  /** Opens a slot. Throws if the name is taken. */
  declare<Name extends keyof Props>(name: Name, options: SlotOptions<Props[Name], Output>): void
  /** Adds a renderer, and returns the function that removes it. Throws if the slot is not declared. */
  register<Name extends keyof Props, Key extends string>(
    name: Name,
    options: { key?: Key; order?: number },
    renderer: Renderer<Narrowed<Props[Name], Key>, Output>,
  ): () => void
  /** The renderers that fill a slot now, for a binding that calls them itself. */
  resolve<Name extends keyof Props>(
    name: Name,
    key?: string,
  ): { renderers: Renderer<Props[Name], Output>[]; fallback?: Renderer<Props[Name], Output> }
  /** Draws a slot. A renderer that throws is logged, and the fallback draws in its place. */
  render<Name extends keyof Props>(name: Name, props: Props[Name], key?: string): Output[]
}

interface Entry {
  key?: string
  order?: number
  renderer: unknown
}

/** Makes an empty set of slots. */
export function createSlots<Output = unknown, Props = ChatSlots>(): Slots<Output, Props> {
  const slots = new Map<keyof Props, { kind: string; fallback?: unknown; entries: Entry[] }>()
  const { subscribe, getSnapshot, set } = createStore(0)

  function slotOf(name: keyof Props) {
    const slot = slots.get(name)
    if (!slot) throw new Error(`slot "${name as string}" is not declared`)
    return slot
  }

  const resolve: Slots<Output, Props>['resolve'] = (name, key) => {
    const { kind, fallback, entries } = slotOf(name)
    const chosen =
      kind === 'list'
        ? [...entries].sort((a, b) => (a.order ?? 0) - (b.order ?? 0))
        : entries.filter((entry) => kind === 'single' || entry.key === key).slice(-1)
    const renderers = chosen.length || !fallback ? chosen.map((entry) => entry.renderer) : [fallback]
    return { renderers, fallback } as never
  }

  return {
    subscribe,
    getSnapshot,
    resolve,
    declare(name, options) {
      if (slots.has(name)) throw new Error(`slot "${name as string}" is declared already`)
      slots.set(name, { ...options, entries: [] })
    },
    register(name, options, renderer) {
      const slot = slotOf(name)
      if (slot.kind === 'keyed' && options.key === undefined) {
        throw new Error(`slot "${name as string}" needs a key`)
      }
      const entry = { ...options, renderer }
      slot.entries.push(entry)
      set(getSnapshot() + 1)
      return () => {
        slot.entries = slot.entries.filter((other) => other !== entry)
        set(getSnapshot() + 1)
      }
    },
    render(name, props, key) {
      const { renderers, fallback } = resolve(name, key)
      return renderers.flatMap(
        (renderer) =>
          guard(() => [renderer(props)]) ??
          guard(() => (fallback && fallback !== renderer ? [fallback(props)] : [])) ??
          [],
      )
    },
  }
}
