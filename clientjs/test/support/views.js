import { createProjection } from '@holdfast/client'

export function fold(events, seed = { lastSeq: (events[0]?.seq ?? 0) - 1 }) {
  const projection = createProjection(seed)
  for (const event of events) projection.apply(event)
  return projection.snapshot()
}

/** The part of a snapshot that the log alone decides. */
export const viewOf = ({ lastSeq, run, nodes, queued }) => ({ lastSeq, run, nodes, queued })

export const textsOf = ({ nodes }, kind = 'message.user') =>
  nodes.filter((node) => node.kind === kind).map((node) => node.text)

/** The numbers of the tokens in the demo's `/stream` text. */
export const tokensOf = (text) => [...text.matchAll(/(\d+)@/g)].map((match) => Number(match[1]))
export const upTo = (count) => Array.from({ length: count }, (_, index) => index)

/** Subscribes for good, and gives a function that waits for a snapshot. */
export function watch(session) {
  session.subscribe(() => {})
  return (condition) =>
    new Promise((resolve, reject) => {
      const timer = setTimeout(() => {
        const { nodes, error, ...rest } = session.getSnapshot()
        reject(new Error(`never ${condition}: ${JSON.stringify(rest)}, ${nodes.length} nodes, ${error}`))
      }, 30_000)
      const stop = session.subscribe((snapshot) => {
        if (!condition(snapshot)) return
        clearTimeout(timer)
        stop()
        resolve(snapshot)
      })
    })
}

export const ended = (runId) => (snapshot) =>
  snapshot.run?.runId === runId && !['running', 'waiting'].includes(snapshot.run.status)

/** Web Storage in memory. */
export function createStorage() {
  const items = new Map()
  return {
    get length() {
      return items.size
    },
    key: (index) => [...items.keys()].reverse()[index] ?? null,
    getItem: (key) => items.get(key) ?? null,
    setItem: (key, value) => items.set(key, value),
    removeItem: (key) => items.delete(key),
  }
}
