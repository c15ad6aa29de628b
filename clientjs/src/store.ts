import { guard } from './errors.js'

/** Something to watch, in the shape that `useSyncExternalStore` takes. Both functions work unbound. */
export interface Readable<Value> {
  /** Calls the listener after changes, until the returned function is called. */
  subscribe(listener: (value: Value) => void): () => void
  /** The present value: the same object until it changes. */
  getSnapshot(): Value
}

/** A value that can be set and watched. */
export interface Store<Value> extends Readable<Value> {
  set(value: Value): void
}

/** Makes a store. A listener that throws is logged, and the others still hear. */
export function createStore<Value>(value: Value): Store<Value> {
  const listeners = new Set<() => void>()
  return {
    getSnapshot: () => value,
    set(next) {
      if (Object.is(value, next)) return
      value = next
      for (const listener of [...listeners]) if (listeners.has(listener)) guard(listener)
    },
    subscribe(listener) {
      const call = () => listener(value)
      listeners.add(call)
      return () => void listeners.delete(call)
    },
  }
}
