import { createClient, describeRetry, isActive, type Session } from '@holdfast/client'
import { HoldfastProvider, Nodes, useSession, useSnapshot } from '@holdfast/client/react'
import { StrictMode, useState } from 'react'
import { createRoot } from 'react-dom/client'
import { PromptBox } from '../prompt-box.js'
import { slots } from './slots.js'

const client = createClient({ url: GATEWAY_URL, storage: localStorage })

function Chat() {
  const session = useSession(location.hash.slice(1) || 'react-chat')
  const active = useSnapshot(session, ({ run }) => isActive(run))
  const retrying = useSnapshot(session, ({ run }) => run?.retrying)
  const error = useSnapshot(session, (snapshot) => snapshot.error)
  const [refusal, setRefusal] = useState<Error>()
  return (
    <>
      <h1>React chat</h1>
      <Nodes session={session} />
      <p role="status" className="muted">
        {retrying && describeRetry(retrying)}
      </p>
      <Waiting session={session} />
      <p role="alert">{(error ?? refusal)?.message}</p>
      <PromptBox
        onSend={(text) => session.prompt(text).then(() => setRefusal(undefined), setRefusal)}
        onStop={active ? () => session.cancel().catch(setRefusal) : undefined}
      />
    </>
  )
}

function Waiting({ session }: { session: Session }) {
  const queued = useSnapshot(session, (snapshot) => snapshot.queued)
  const pending = useSnapshot(session, (snapshot) => snapshot.pending)
  return [...queued, ...pending].map(({ runId, text }) => (
    <p key={runId} className="user muted">
      {text}
    </p>
  ))
}

createRoot(document.getElementById('root') as HTMLElement).render(
  <StrictMode>
    <HoldfastProvider client={client} slots={slots}>
      <Chat />
    </HoldfastProvider>
  </StrictMode>,
)
