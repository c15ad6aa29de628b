import { guard } from './errors.js'
import type { Session } from './session.js'
import type { ChatSlots, Slots } from './slots.js'
import { createStore, type Readable, type Store } from './store.js'

/** What a plugin works through. All that it makes here ends when the plugin is disposed of. */
export interface Scope<Output = unknown, Props = ChatSlots> {
  register: Slots<Output, Props>['register']
  subscribe<Value>(source: Readable<Value>, listener: (value: Value) => void): () => void
  /** A store that lives as long as the plugin. */
  store<Value>(initial: Value): Store<Value>
  /** A store for each session, which starts afresh with each view of it: see `Snapshot.epoch`. */
  sessionStore<Value>(initial: () => Value): (session: Session) => Store<Value>
  onDispose(cleanup: () => void): void
}

/** A feature in one function: its renderers, and the state and subscriptions behind them. */
export type Plugin<Output = unknown, Props = ChatSlots> = (scope: Scope<Output, Props>) => void

/** Runs a plugin, and returns the function that disposes of it. One that throws leaves nothing behind. */
export function installPlugin<Output, Props>(
  slots: Slots<Output, Props>,
  plugin: Plugin<Output, Props>,
): () => void {
  const cleanups = new Set<() => void>()
  let disposed = false

  function own(cleanup: () => void) {
    const release = () => {
      if (cleanups.delete(release)) guard(cleanup)
    }
    cleanups.add(release)
    // A plugin's late callback may still use its scope.
    if (disposed) release()
    return release
  }

  function store<Value>(initial: Value): Store<Value> {
    const inner = createStore(initial)
    return { ...inner, subscribe: (listener) => own(inner.subscribe(listener)) }
  }

  function dispose() {
    disposed = true
    for (const release of [...cleanups].reverse()) release()
  }

  try {
    plugin({
      register: (name, options, renderer) => own(slots.register(name, options, renderer)),
      subscribe: (source, listener) => own(source.subscribe(listener)),
      store,
      sessionStore<Value>(initial: () => Value) {
        const views = new WeakMap<Session, [epoch: number, store: Store<Value>]>()
        return (session) => {
          const { epoch } = session.getSnapshot()
          let view = views.get(session)
          if (view?.[0] !== epoch) {
            view = [epoch, store(initial())]
            views.set(session, view)
          }
          return view[1]
        }
      },
      onDispose: own,
    })
  } catch (error) {
    dispose()
    throw error
  }
  return dispose
}
