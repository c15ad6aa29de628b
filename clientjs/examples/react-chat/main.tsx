import { createClient, type HoldfastError, isActive } from '@holdfast/client'
import { HoldfastProvider, Nodes, useSession, useSnapshot } from '@holdfast/client/react'
import { StrictMode, useEffect, useState } from 'react'
import { createRoot } from 'react-dom/client'
import { Waiting } from '../shared/cards.js'
import { Page, useDraft, useHashId } from '../shared/page.js'
import { Prompt } from './files.js'
import { slots } from './slots.js'

const client = createClient({ url: GATEWAY_URL, storage: localStorage })

function Chat({ id }: { id: string }) {
  const session = useSession(id)
  const snapshot = useSnapshot(session)
  const { run, queued, pending, cancelling, error } = snapshot
  const draft = useDraft()
  const [refusal, setRefusal] = useState<Error>()

  // A prompt that was typed before a reload can be refused too.
  useEffect(() => {
    if (error?.command?.type === 'prompt') draft.restore(error.command.text)
  }, [error, draft.restore])

  function send(text: string) {
    setRefusal(undefined)
    session.prompt(text).catch((error: HoldfastError) => {
      // It was withdrawn, or stays stored for its user.
      if (['cancelled', 'closed', 'user_changed'].includes(error.code)) return
      setRefusal(error)
      draft.restore(text)
    })
  }
  const cancel = (runId: string) => session.cancel(runId).catch(setRefusal)
  const waiting = [...queued, ...pending].filter(({ runId }) => !cancelling.some((it) => it.runId === runId))

  return (
    <Page
      title="React chat"
      snapshot={snapshot}
      error={refusal ?? (error?.code === 'unavailable' ? null : error)}
      draft={draft}
      onSend={send}
      onStop={isActive(run) ? () => cancel(run.runId) : undefined}
      onLoadOlder={() => session.loadOlder().catch(setRefusal)}
    >
      <Nodes session={session} />
      {waiting.map((prompt) => (
        <div key={prompt.runId}>
          <Prompt session={session} prompt={prompt} />
          <Waiting queued={queued.includes(prompt)} onWithdraw={() => cancel(prompt.runId)} />
        </div>
      ))}
    </Page>
  )
}

function App() {
  const id = useHashId('react-chat')
  return (
    <HoldfastProvider client={client} slots={slots}>
      <Chat key={id} id={id} />
    </HoldfastProvider>
  )
}

createRoot(document.getElementById('root') as HTMLElement).render(
  <StrictMode>
    <App />
  </StrictMode>,
)
