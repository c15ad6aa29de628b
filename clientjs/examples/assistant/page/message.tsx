import type { UseChatHelpers } from '@holdfast/client/ai-sdk/react'
import { isPicture } from '@holdfast/client/files'
import { getToolName, isToolUIPart, type UIMessage } from 'ai'
import { memo } from 'react'
import Markdown from 'react-markdown'

export type ChatMessage = UIMessage<unknown, { notice: { text: string } }>
type Props = { by?: string; answer: UseChatHelpers['addToolApprovalResponse'] }

export const Message = memo(({ message, by, answer }: Props & { message: ChatMessage }) => (
  <article className={message.role}>
    {message.role === 'assistant' && by && <b>{by}, support</b>}
    {message.parts.map((part, at) => (
      // biome-ignore lint/suspicious/noArrayIndexKey: most parts have no id
      <Part key={at} part={part} answer={answer} />
    ))}
  </article>
))

function Part({ part, answer }: Props & { part: ChatMessage['parts'][number] }) {
  // A picture in an answer could send the conversation to another server, with no click.
  if (part.type === 'text') return <Markdown disallowedElements={['img']}>{part.text}</Markdown>
  if (part.type === 'data-notice') return <blockquote>{part.data.text}</blockquote>
  if (part.type === 'file' && part.url.startsWith('data:')) {
    const label = isPicture(part) ? <img src={part.url} alt={part.filename} /> : part.filename
    return (
      <a href={part.url} download={part.filename}>
        {label}
      </a>
    )
  }
  if (!isToolUIPart(part)) return null
  const { state, approval, input, output, errorText } = part
  return (
    <blockquote>
      <b>{getToolName(part)}</b> <code>{JSON.stringify(input)}</code>
      <p>{state === 'output-denied' ? 'Denied.' : (errorText ?? JSON.stringify(output))}</p>
      {state === 'approval-requested' && (
        <footer>
          <input type="button" value="Approve" onClick={() => answer({ id: approval.id, approved: true })} />
          <input type="button" value="Deny" onClick={() => answer({ id: approval.id, approved: false })} />
        </footer>
      )}
    </blockquote>
  )
}
