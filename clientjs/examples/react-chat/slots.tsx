import { type ApprovalNode, createSlots, describeNotice, type NodeProps } from '@holdfast/client'
import { Slot, useSnapshot } from '@holdfast/client/react'
import type { ReactNode } from 'react'
import { Answer, Card, Json, Plan, Question, Reasoning, Source } from '../shared/cards.js'
import { Prompt, SessionFile } from './files.js'

export const slots = createSlots<ReactNode>()

slots.declare('chat.node', { kind: 'keyed' })
slots.declare('tool.view', {
  kind: 'keyed',
  fallback: ({ node }) => (
    <>
      <Json value={node.args} />
      <Json value={node.output} />
    </>
  ),
})
slots.declare('custom.view', {
  kind: 'keyed',
  fallback: ({ node }) => (
    <Card name={node.name}>
      <Json value={node.value} />
    </Card>
  ),
})

slots.register('chat.node', { key: 'message.user' }, ({ node, session }) => (
  <Prompt session={session} prompt={node} />
))
slots.register('chat.node', { key: 'file' }, ({ node, session }) => (
  <SessionFile session={session} file={node} />
))

slots.register(
  'chat.node',
  { key: 'message.assistant' },
  ({ node }) =>
    node.status !== 'superseded' && (
      <div className={node.subagentId ? 'muted' : 'assistant'}>
        {node.reasoning && <Reasoning text={node.reasoning} />}
        <Answer text={node.text} />
      </div>
    ),
)

slots.register('chat.node', { key: 'tool-call' }, (props) => (
  <Card name={props.node.name} status={props.node.status}>
    <Slot name="tool.view" slotKey={props.node.name} props={props} />
  </Card>
))

function Approval({ node, session }: NodeProps<ApprovalNode>) {
  const { approvalId, status, prompt, schema } = node
  const sent = useSnapshot(session, ({ answering }) => answering.find((it) => it.approvalId === approvalId))
  return (
    <Card name="Approval" status={sent ? `sending your ${sent.approved ? 'yes' : 'no'}…` : status}>
      {/* It is only hidden, so that it still has the value if the server refuses it. */}
      <div hidden={status !== 'waiting' || !!sent}>
        <Question
          prompt={prompt}
          schema={schema}
          onAnswer={(approved, value) => session.approve(approvalId, approved, { value })}
        />
      </div>
    </Card>
  )
}
slots.register('chat.node', { key: 'approval' }, Approval)

slots.register('chat.node', { key: 'plan' }, ({ node }) => <Plan steps={node.steps} />)
slots.register('chat.node', { key: 'subagent' }, ({ node }) => <Card name={node.name} status={node.status} />)
slots.register('chat.node', { key: 'source' }, ({ node }) => <Source url={node.url} title={node.title} />)
slots.register('chat.node', { key: 'notice' }, ({ node }) => <p className="muted">{describeNotice(node)}</p>)
slots.register('chat.node', { key: 'custom' }, (props) => (
  <Slot name="custom.view" slotKey={props.node.name} props={props} />
))

// A tool's own card is one registration. Nothing above knows of it.
slots.register('tool.view', { key: 'read_file' }, ({ node }) => (
  <details open>
    <summary>📄 {(node.args as { path: string }).path}</summary>
    <Json value={node.output} />
  </details>
))
