import type { PlanStep, Snapshot } from '@holdfast/client'
import type { UseChatHelpers } from '@holdfast/client/ai-sdk/react'
import { type DynamicToolUIPart, getToolName, isToolUIPart, type ToolUIPart, type UIMessage } from 'ai'
import { memo } from 'react'
import {
  Answer,
  Attachment,
  Card,
  Json,
  Plan,
  Question,
  Reasoning,
  Source,
} from '../../../examples/shared/cards.js'

/** The data parts that Holdfast makes. Add your agent's own. */
type Data = {
  plan: { steps: PlanStep[] }
  subagent: { name: string; status: string }
  notice: { text: string }
}
export type Message = UIMessage<unknown, Data>

interface Props<Part> {
  part: Part
  answer: UseChatHelpers['addToolApprovalResponse']
  answering: Snapshot['answering']
}

export const textOf = ({ parts }: Message) =>
  parts.map((part) => (part.type === 'text' ? part.text : '')).join('')

export const Prompt = ({ message }: { message: Message }) => (
  <p className="user">
    {message.parts.map(
      (part) => part.type === 'file' && <Attachment key={part.url} {...part} name={part.filename} />,
    )}
    {textOf(message)}
  </p>
)

export const Reply = memo(({ message, ...props }: { message: Message } & Omit<Props<never>, 'part'>) => (
  <div className="assistant">
    {message.parts.map((part, at) => (
      // biome-ignore lint/suspicious/noArrayIndexKey: most parts have no id
      <Part key={at} part={part} {...props} />
    ))}
  </div>
))

function Part({ part, ...props }: Props<Message['parts'][number]>) {
  if (isToolUIPart(part)) return <Tool part={part} {...props} />
  switch (part.type) {
    case 'text':
      return <Answer text={part.text} />
    case 'reasoning':
      return <Reasoning text={part.text} />
    case 'file':
      return <Attachment {...part} name={part.filename} />
    case 'source-url':
    case 'source-document':
      return <Source {...part} />
    case 'data-plan':
      return <Plan {...part.data} />
    case 'data-subagent':
      return <Card {...part.data} />
    case 'data-notice':
      return <p className="muted">{part.data.text}</p>
  }
  const { type, data } = part as { type: string; data?: unknown }
  return (
    type.startsWith('data-') && (
      <Card name={type.slice('data-'.length)}>
        <Json value={data} />
      </Card>
    )
  )
}

function Tool({ part, answer, answering }: Props<ToolUIPart | DynamicToolUIPart>) {
  const { approval, state, input, output, errorText } = part
  const sent = answering.find(({ approvalId }) => approvalId === approval?.id)
  // An approval that has no call is a part of this name.
  const question = part.type === 'tool-approval' ? (input as { schema?: unknown }) : undefined
  return (
    <Card name={getToolName(part)} status={sent ? `sending your ${sent.approved ? 'yes' : 'no'}…` : state}>
      <Json value={question ? undefined : input} />
      <Json value={output ?? errorText} />
      {approval && (
        // It is only hidden, so that it still has the value if the server refuses it.
        <div hidden={state !== 'approval-requested'}>
          <Question
            prompt={approval.requestReason}
            schema={question?.schema}
            onAnswer={(approved, value) =>
              answer({ id: approval.id, approved, options: { body: { values: { [approval.id]: value } } } })
            }
          />
        </div>
      )}
    </Card>
  )
}
