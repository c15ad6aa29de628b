import { describeRetry, type Snapshot } from '@holdfast/client'
import { type ReactNode, useCallback, useRef, useState, useSyncExternalStore } from 'react'

function onHashChange(listener: () => void) {
  addEventListener('hashchange', listener)
  return () => removeEventListener('hashchange', listener)
}

/** The session's id, from the address: `#id`. */
export const useHashId = (fallback: string) =>
  useSyncExternalStore(onHashChange, () => location.hash.slice(1) || fallback)

/** What is being typed. `restore` puts a refused prompt back in front of it. */
export function useDraft() {
  const [text, set] = useState('')
  const restore = useCallback(
    (refused: string) => set((typed) => (typed.startsWith(refused) ? typed : `${refused} ${typed}`.trim())),
    [],
  )
  return { text, set, restore }
}

interface PageProps {
  title: string
  snapshot: Snapshot
  error?: Error | null
  draft: ReturnType<typeof useDraft>
  onSend(text: string): void
  /** Given while there is something to stop. */
  onStop?(): void
  onLoadOlder(): void
  children: ReactNode
}

/** All of a chat's page but its messages. */
export function Page({ title, snapshot, error, draft, onSend, onStop, onLoadOlder, children }: PageProps) {
  const scroller = useRef<HTMLElement>(null)
  return (
    <>
      <h1>{title}</h1>
      {/* biome-ignore lint/a11y/noNoninteractiveTabindex: the keyboard must be able to scroll it */}
      <section ref={scroller} className="scroller" aria-label="Conversation" tabIndex={0}>
        <div>
          {snapshot.hasMore && (
            <button type="button" disabled={snapshot.connection !== 'open'} onClick={onLoadOlder}>
              Show older
            </button>
          )}
          {children}
        </div>
      </section>
      <p role="status" className="muted">
        {describe(snapshot)}
      </p>
      <p role="alert">{error?.message}</p>
      <form
        onSubmit={(event) => {
          event.preventDefault()
          if (!draft.text.trim()) return
          draft.set('')
          onSend(draft.text)
          scroller.current?.scrollTo(0, 0)
        }}
      >
        <input
          aria-label="Prompt"
          placeholder="Try /approve"
          value={draft.text}
          onChange={(event) => draft.set(event.target.value)}
        />
        {onStop && (
          // The second click of a double click would stop the next prompt.
          <button type="button" onClick={(event) => event.detail < 2 && onStop()}>
            Stop
          </button>
        )}
        <button type="submit">Send</button>
      </form>
    </>
  )
}

function describe({ connection, synced, error, run, cancelling }: Snapshot) {
  if (connection === 'reconnecting') return 'Offline. What you send will go out when the server is back.'
  if (!synced && !error) return 'Loading…'
  if (cancelling.length) return 'Stopping…'
  return run?.retrying && describeRetry(run.retrying)
}
