import { describeRetry } from '@holdfast/client'
import { useChat } from '@holdfast/client/ai-sdk/react'
import { useAgents, useClient, useSessionRow } from '@holdfast/client/react'
import { parseResponse } from 'hono/client'
import { type SubmitEvent, useRef, useState } from 'react'
import { api, type Me } from './api.js'
import { type ChatMessage, Message } from './message.js'

/** One conversation of `owner`. */
export function Chat({ id, me, owner }: { id: string; me: Me; owner: string }) {
  const [text, setText] = useState('')
  const agents = useAgents()
  const [agent, setAgent] = useState<string>()
  const person = useSessionRow(id)?.metadata['admin.person']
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

  const toggle = () => (person ? sayAsSupport('Goodbye!', true) : sayAsSupport('I am here to help.'))
  const answer = chat.addToolApprovalResponse
  const { connection, run, hasMore } = chat.snapshot
  const busy = chat.status === 'submitted' || chat.status === 'streaming'
  return (
    <main>
      {/* biome-ignore lint/a11y/noNoninteractiveTabindex: the keyboard must be able to scroll it */}
      <div role="log" tabIndex={0}>
        <fieldset disabled={me.isSupport}>
          {chat.messages.map((message) => (
            <Message key={message.id} message={message} by={chat.authors.get(message.id)} answer={answer} />
          ))}
        </fieldset>
        {hasMore && <input type="button" value="Show older" onClick={chat.loadOlder} />}
      </div>
      <small role="status">
        {person && `${person} from support has this chat. `}
        {connection === 'reconnecting' ? 'Reconnecting…' : run?.retrying && describeRetry(run.retrying)}
      </small>
      <strong role="alert">{problem || chat.error?.message}</strong>
      {me.isSupport && <input type="button" value={person ? 'Hand back' : 'Take over'} onClick={toggle} />}
      {!me.isSupport && (
        <footer>
          <select aria-label="Model" value={agent} onChange={(event) => setAgent(event.target.value)}>
            {agents.map((name) => (
              <option key={name}>{name}</option>
            ))}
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
