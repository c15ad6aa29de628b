'use client'

import {
  Component,
  createContext,
  createElement,
  type FunctionComponent,
  memo,
  type ReactNode,
  useContext,
  useEffect,
  useMemo,
  useState,
  useSyncExternalStore,
} from 'react'
import type { Client } from './client.js'
import { backoff } from './links/dialer.js'
import { createSessionList, emptyList, type ListOptions, type ListSnapshot } from './list.js'
import type { SessionOptions } from './log.js'
import { pause } from './pause.js'
import type { SessionRow } from './protocol.js'
import type { Session, Snapshot } from './session.js'
import { createSessions } from './sessions.js'
import type { ChatSlots, NodeProps, Slots } from './slots.js'
import type { Readable } from './store.js'

/** The slots that `Slot` knows. Add your own by augmenting this interface. */
export interface ReactSlots extends ChatSlots {}

interface Provided {
  client: Client
  /** Their renderers are components, and may use hooks. */
  slots?: Slots<ReactNode, ReactSlots>
}

const Context = createContext<Provided | undefined>(undefined)

/** Hands a client and its slots to the hooks and outlets below it. It neither opens nor closes the client. */
export function HoldfastProvider({
  client,
  slots,
  children,
}: Provided & { children?: ReactNode }): ReactNode {
  const value = useMemo(() => ({ client, slots }), [client, slots])
  return createElement(Context.Provider, { value }, children)
}

function useProvided<Name extends keyof Provided>(name: Name) {
  const value = useContext(Context)?.[name]
  if (!value) throw new Error(`wrap this component in <HoldfastProvider ${name}={…}>`)
  return value as NonNullable<Provided[Name]>
}

/** The provider's client. */
export const useClient = (): Client => useProvided('client')

/** A session of the provider's client. It does not subscribe, so it never causes a render. */
export const useSession = (sessionId: string, options?: SessionOptions): Session =>
  useClient().session(sessionId, options)

/**
 * A session's snapshot, or the part of it that `select` picks. The component renders when that part
 * changes, so `select` must give a primitive or something the snapshot holds, not a new object.
 */
export function useSnapshot<Part = Snapshot>(
  session: Session,
  select: (snapshot: Snapshot) => Part = (snapshot) => snapshot as Part,
): Part {
  return useSyncExternalStore(
    session.subscribe,
    () => select(session.getSnapshot()),
    () => select(session.getServerSnapshot()),
  )
}

/** The live list of the provider's client. `options` may be a new object at each render. */
export function useSessionList(options: ListOptions = {}): ListSnapshot & { loadMore(): void } {
  const client = useClient()
  const key = JSON.stringify(options)
  const list = useMemo(() => createSessionList(client, JSON.parse(key)), [client, key])
  const snapshot = useSyncExternalStore(list.subscribe, list.getSnapshot, () => emptyList)
  return useMemo(() => ({ ...snapshot, loadMore: list.loadMore }), [snapshot, list])
}

/** A session's live row, with its title and metadata. There is none until it has loaded, or the session exists. */
export const useSessionRow = (sessionId: string): SessionRow | undefined =>
  useSessionList({ sessionId }).sessions[0]

/** The agents that a prompt may name, the default first. It is empty until the server has answered. */
export function useAgents(): readonly string[] {
  const client = useClient()
  const [agents, setAgents] = useState<readonly string[]>([])
  useEffect(() => {
    const unmounted = new AbortController()
    const { signal } = unmounted
    async function load() {
      for (let failures = 0; !signal.aborted; failures++) {
        try {
          const names = await createSessions(client.internal.options).agents()
          if (!signal.aborted) setAgents(names)
          return
        } catch {
          await pause(backoff(failures), signal)
        }
      }
    }
    load()
    return () => unmounted.abort()
  }, [client])
  return agents
}

/** The value of a plugin's store. */
export function useStore<Value>(store: Readable<Value>): Value {
  return useSyncExternalStore(store.subscribe, store.getSnapshot, store.getSnapshot)
}

interface BoundaryProps {
  renderer: unknown
  fallback: unknown
  props: object
}

/** Draws a renderer, or the fallback while it throws. New props get a new try. */
class Boundary extends Component<BoundaryProps, { failed?: boolean; props?: object }> {
  override state: { failed?: boolean; props?: object } = {}

  static getDerivedStateFromError = () => ({ failed: true })

  static getDerivedStateFromProps = ({ props }: BoundaryProps, state: { props?: object }) =>
    props === state.props ? null : { failed: false, props }

  override render(): ReactNode {
    const { renderer, fallback, props } = this.props
    if (!this.state.failed) return createElement(renderer as FunctionComponent, props)
    if (!fallback || fallback === renderer) return null
    return createElement(Boundary, { renderer: fallback, fallback: undefined, props })
  }
}

const keys = new WeakMap<object, number>()
let lastKey = 0

/** A key that follows a renderer, so that it keeps its state when others join or leave a list. */
function keyOf(renderer: object) {
  if (!keys.has(renderer)) keys.set(renderer, ++lastKey)
  return keys.get(renderer)
}

/** Draws a slot of the provider's slots. `slotKey` picks the renderer of a keyed one. */
export function Slot<Name extends keyof ReactSlots>(outlet: {
  name: Name
  slotKey?: string
  props: ReactSlots[Name]
}): ReactNode {
  const slots = useProvided('slots')
  useStore(slots)
  const { renderers, fallback } = slots.resolve(outlet.name, outlet.slotKey)
  return renderers.map((renderer, at) => {
    const key = `${keyOf(renderer)} ${renderers.slice(0, at).filter((other) => other === renderer).length}`
    return createElement(Boundary, { key, renderer, fallback, props: outlet.props })
  })
}

const NodeOutlet = memo((props: NodeProps) =>
  createElement(Slot<'chat.node'>, { name: 'chat.node', slotKey: props.node.kind, props }),
)

/** Draws a session's nodes through the `chat.node` slot. A delta renders only the node that it changed. */
export function Nodes({ session }: { session: Session }): ReactNode {
  const nodes = useSnapshot(session, (snapshot) => snapshot.nodes)
  const epoch = useSnapshot(session, (snapshot) => snapshot.epoch)
  return nodes.map((node) =>
    createElement(NodeOutlet, { key: `${session.id} ${epoch} ${node.id}`, node, session }),
  )
}
