import { createClient } from '@holdfast/client'
import { useChat } from '@holdfast/client/ai-sdk/react'
import { StrictMode } from 'react'
import { createRoot } from 'react-dom/client'
import { Waiting } from '../../../examples/shared/cards.js'
import { Page, useDraft, useHashId } from '../../../examples/shared/page.js'
import { type Message, Prompt, Reply, textOf } from './parts.js'

const client = createClient({ url: GATEWAY_URL, storage: localStorage })

function Chat({ id }: { id: string }) {
  const draft = useDraft()
  const chat = useChat<Message>({ client, id, onRefused: (message) => draft.restore(textOf(message)) })
  const { messages, status, waiting, snapshot } = chat
  const busy = status === 'submitted' || status === 'streaming'

  function draw(message: Message) {
    if (message.role !== 'user') {
      const props = { message, answer: chat.addToolApprovalResponse, answering: snapshot.answering }
      return <Reply key={message.id} {...props} />
    }
    const state = waiting.get(message.id)?.state
    return (
      <div key={message.id}>
        <Prompt message={message} />
        {state && <Waiting queued={state === 'queued'} onWithdraw={() => chat.withdraw(message.id)} />}
      </div>
    )
  }

  return (
    <Page
      title="useChat"
      snapshot={snapshot}
      error={chat.error}
      draft={draft}
      onSend={(text) => chat.sendMessage({ text })}
      onStop={busy ? chat.stop : undefined}
      onLoadOlder={chat.loadOlder}
    >
      {messages.map(draw)}
      {!busy && messages.at(-1)?.role === 'assistant' && (
        <button type="button" onClick={() => chat.regenerate()}>
          Regenerate
        </button>
      )}
    </Page>
  )
}

function App() {
  const id = useHashId('use-chat')
  return <Chat key={id} id={id} />
}

createRoot(document.getElementById('root') as HTMLElement).render(
  <StrictMode>
    <App />
  </StrictMode>,
)
