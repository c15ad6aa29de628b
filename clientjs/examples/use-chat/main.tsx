import { useChat } from '@ai-sdk/react'
import { createClient } from '@holdfast/client'
import { approvalsAnswered, createChatTransport } from '@holdfast/client/ai-sdk'
import { getToolName, isToolUIPart, type UIMessage } from 'ai'
import { StrictMode, useState } from 'react'
import { createRoot } from 'react-dom/client'
import { PromptBox } from '../prompt-box.js'

type Message = UIMessage<unknown, { notice: { text: string }; retrying: { text: string } | null }>

const id = location.hash.slice(1) || 'use-chat'
const transport = createChatTransport<Message>(createClient({ url: GATEWAY_URL }))

function Chat({ initial }: { initial: Message[] }) {
  const [wait, setWait] = useState<string>()
  const { messages, status, error, sendMessage, regenerate, addToolApprovalResponse } = useChat({
    id,
    transport,
    messages: initial,
    resume: true,
    sendAutomaticallyWhen: approvalsAnswered,
    onData: (part) => part.type === 'data-retrying' && setWait(part.data?.text),
  })

  function draw(part: Message['parts'][number], key: number) {
    if (part.type === 'text') return <p key={key}>{part.text}</p>
    if (part.type === 'reasoning' || part.type === 'data-notice')
      return (
        <p key={key} className="muted">
          {part.type === 'reasoning' ? part.text : part.data.text}
        </p>
      )
    if (!isToolUIPart(part)) return null
    return (
      <div key={key} className="card">
        <code>{getToolName(part)}</code> <span className="muted">{part.state}</span>{' '}
        {part.state === 'approval-requested' &&
          [true, false].map((approved) => (
            <button
              key={`${approved}`}
              type="button"
              onClick={() => addToolApprovalResponse({ id: part.approval.id, approved })}
            >
              {approved ? 'Approve' : 'Deny'}
            </button>
          ))}
      </div>
    )
  }

  const busy = status === 'submitted' || status === 'streaming'
  return (
    <>
      <h1>useChat</h1>
      {messages.map((message) => (
        <div key={message.id} className={message.role}>
          {message.parts.map(draw)}
        </div>
      ))}
      <p role="status" className="muted">
        {error?.message ?? wait ?? status}
      </p>
      <button type="button" disabled={busy || !messages.length} onClick={() => regenerate()}>
        Regenerate
      </button>
      <PromptBox
        onSend={(text) => sendMessage({ text })}
        onStop={busy ? () => transport.cancel(id) : undefined}
      />
    </>
  )
}

const page = await transport.loadMessages(id).then(
  (initial) => <Chat initial={initial} />,
  (error) => <p role="alert">{error.message}</p>,
)
createRoot(document.getElementById('root') as HTMLElement).render(<StrictMode>{page}</StrictMode>)
