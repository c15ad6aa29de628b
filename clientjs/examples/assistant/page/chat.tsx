import { describeRetry } from '@holdfast/client'
import { useChat } from '@holdfast/client/ai-sdk/react'
import { useClient } from '@holdfast/client/react'
import { parseResponse } from 'hono/client'
import { type SubmitEvent, useRef, useState } from 'react'
import { api, type Me } from './api.js'
import { type ChatMessage, Message } from './message.js'

/** One conversation of `owner`. `person` is whoever has taken it over. */
export function Chat({ id, me, owner, person }: { id: string; me: Me; owner: string; person?: string }) {
  const [text, setText] = useState('')
  const [agent, setAgent] = useState('fast')
  const [problem, setProblem] = useState('')
  const picker = useRef<HTMLInputElement>(null)
  const chat = useChat<ChatMessage>({
    client: useClient(),
    id,
    agent,
    onRefused: ({ parts }) =>
      setText((typed) => typed || (parts.find((part) => part.type === 'text')?.text ?? '')),
    // local_time is the page's only tool. Holdfast gives each call to one of its owner's tabs.
    onToolCall({ toolCall: { toolName, toolCallId } }) {
      chat.addToolOutput({ tool: toolName, toolCallId, output: new Date().toString() })
    },
  })

  async function sayAsSupport(words: string, handBack = false) {
    setProblem('')
    const json = { sessionId: id, text: words, handBack }
    await parseResponse(api.support[':owner'].$post({ param: { owner }, json })).catch(() => {
      setProblem('That was not sent. Try again.')
      setText((typed) => typed || words)
    })
  }

  function submit(event: SubmitEvent<HTMLFormElement>) {
    event.preventDefault()
    if (me.isSupport) sayAsSupport(text)
    else chat.sendMessage({ text, files: picker.current?.files ?? undefined })
    event.currentTarget.reset()
    setText('')
  }

  const { connection, run, hasMore } = chat.snapshot
  const busy = chat.status === 'submitted' || chat.status === 'streaming'
  return (
    <main>
      {/* biome-ignore lint/a11y/noNoninteractiveTabindex: the keyboard must be able to scroll it */}
      <div role="log" tabIndex={0}>
        <fieldset disabled={me.isSupport}>
          {chat.messages.map((message) => (
            <Message key={message.id} message={message} answer={chat.addToolApprovalResponse} />
          ))}
        </fieldset>
        {hasMore && <input type="button" value="Show older" onClick={chat.loadOlder} />}
      </div>
      <small role="status">
        {person && `${person} from support has this chat. `}
        {connection === 'reconnecting' ? 'Reconnecting…' : run?.retrying && describeRetry(run.retrying)}
      </small>
      <small role="alert">{problem || chat.error?.message}</small>
      {me.isSupport ? (
        <footer>
          {!person && (
            <input type="button" value="Take over" onClick={() => sayAsSupport('I am here to help.')} />
          )}
          {person && <input type="button" value="Hand back" onClick={() => sayAsSupport('Goodbye!', true)} />}
        </footer>
      ) : (
        <footer>
          <select aria-label="Model" value={agent} onChange={(event) => setAgent(event.target.value)}>
            <option>fast</option>
            <option>smart</option>
          </select>
          <input ref={picker} form="composer" type="file" aria-label="Files" multiple />
          {busy && <input type="button" value="Stop" onClick={chat.stop} />}
        </footer>
      )}
      <form id="composer" onSubmit={submit}>
        <input aria-label="Prompt" required value={text} onChange={(event) => setText(event.target.value)} />
        <button type="submit">Send</button>
      </form>
    </main>
  )
}
