import type { FileRef } from '@holdfast/client'

/** What is in a session's prompt box. An edit lies over the text, which comes back after it. */
export interface Draft {
  text: string
  edit?: { runId: string; text: string; original: string; files?: readonly FileRef[] }
}

export type Drafts = ReturnType<typeof createDrafts>

/** Gives a text back to a draft, in front of what has been typed since. */
export const putBack = (text: string, typed: string) => [text, typed].filter(Boolean).join('\n\n')

/**
 * Keeps one user's drafts, by session. The tab's own storage comes first, so that two tabs keep two
 * drafts. The browser's has the latest, for when the tab is gone.
 */
export function createDrafts(user: string, space = '') {
  const stores = [sessionStorage, localStorage]
  const keyOf = (owner: string) => `holdfast draft ${JSON.stringify([location.pathname, space, owner])} `
  const prefix = keyOf(user)
  const drafts = new Map<string, Draft>()
  const unsentKey = `${prefix}/unsent`
  let listener: (() => void) | undefined

  // What this tab typed before anybody signed in is theirs.
  for (const [key, value] of user ? Object.entries(sessionStorage) : []) {
    if (!key.startsWith(keyOf(''))) continue
    save(key)
    save(prefix + key.slice(keyOf('').length), value)
  }

  const load = (key: string) => sessionStorage.getItem(key) ?? localStorage.getItem(key)

  function save(key: string, value?: string) {
    for (const store of stores) {
      store.removeItem(key)
      try {
        if (value) store.setItem(key, value)
      } catch {
        // The storage is full. The draft is still in memory.
      }
    }
  }

  /** Reads the storage only once: what another tab writes later is not in this tab's box. */
  function get(sessionId: string) {
    const draft: Draft = drafts.get(sessionId) ?? JSON.parse(load(prefix + sessionId) ?? '{"text":""}')
    drafts.set(sessionId, draft)
    return draft
  }

  return {
    get,
    update(sessionId: string, change: Partial<Draft>) {
      const draft = { ...get(sessionId), ...change }
      drafts.set(sessionId, draft)
      save(prefix + sessionId, draft.text || draft.edit ? JSON.stringify(draft) : undefined)
      listener?.()
    },
    /** Sets the one function that hears of each change. */
    onChange(next: () => void) {
      listener = next
    },
    /** The id for a new session. One that holds only a draft is in no list, so this is the way back to it. */
    newSessionId() {
      const unsent = load(unsentKey)
      if (unsent && get(unsent).text) return unsent
      const sessionId = Array.from(crypto.getRandomValues(new Uint32Array(2)), (n) => n.toString(36)).join('')
      save(unsentKey, sessionId)
      return sessionId
    },
    /** Notes that a session is no longer new. */
    started(sessionId: string) {
      if (load(unsentKey) === sessionId) save(unsentKey)
    },
  }
}
