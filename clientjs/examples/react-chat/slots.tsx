import { createSlots, describeNotice } from '@holdfast/client'
import { Slot } from '@holdfast/client/react'
import type { ReactNode } from 'react'
import Markdown from 'react-markdown'

export const slots = createSlots<ReactNode>()

slots.declare('chat.node', { kind: 'keyed' })
slots.declare('tool.view', {
  kind: 'keyed',
  fallback: ({ node }) => <pre>{JSON.stringify({ args: node.args, output: node.output }, null, 2)}</pre>,
})

slots.register('chat.node', { key: 'message.user' }, ({ node }) => <p className="user">{node.text}</p>)

// react-markdown shows HTML as text and drops javascript: links. Images are left out as well, since a
// prompt injection could use one to send the conversation to another server with no click.
slots.register('chat.node', { key: 'message.assistant' }, ({ node }) =>
  node.status === 'superseded' ? null : <Markdown disallowedElements={['img']}>{node.text}</Markdown>,
)

slots.register('chat.node', { key: 'tool-call' }, (props) => (
  <div className="card">
    <code>{props.node.name}</code> <span className="muted">{props.node.status}</span>
    <Slot name="tool.view" slotKey={props.node.name} props={props} />
  </div>
))

slots.register('chat.node', { key: 'approval' }, ({ node, session }) => (
  <fieldset className="card" disabled={node.status !== 'waiting'}>
    {node.prompt ?? 'Allow this?'} <span className="muted">{node.status}</span>{' '}
    <button type="button" onClick={() => session.approve(node.approvalId, true)}>
      Approve
    </button>{' '}
    <button type="button" onClick={() => session.approve(node.approvalId, false)}>
      Deny
    </button>
  </fieldset>
))

slots.register('chat.node', { key: 'notice' }, ({ node }) => <p className="muted">{describeNotice(node)}</p>)

// A tool's own card is one registration. Nothing above knows of it.
slots.register('tool.view', { key: 'read_file' }, ({ node }) => (
  <details open>
    <summary>📄 {(node.args as { path: string }).path}</summary>
    <pre>{typeof node.output === 'string' ? node.output : null}</pre>
  </details>
))
