import type { ApprovalNode, Session } from '@holdfast/client'
import type { ConsolePlugin } from '../binding.js'
import { block, h, icon, setBadge, setText } from '../dom.js'
import { fieldFor } from './fields.js'

/** Draws an approval: a form while it waits, and its outcome afterwards. */
export const approvals: ConsolePlugin = ({ register }) => {
  register('chat.node', { key: 'approval' }, ({ node, session }) => {
    const badge = h('span', 'badge')
    setBadge(badge, node.status)
    const question = node.prompt || (node.callId ? 'Allow this tool call?' : 'Go on?')
    const head = h('div', 'head', icon('shield'), h('span', 'name', question), badge)
    const body = node.status === 'waiting' ? form(node, session) : { element: outcome(node) }
    return { ...body, element: h('div', 'card approval', head, body.element) }
  })
}

function outcome({ by, reason, value }: ApprovalNode) {
  const said = [by && `Answered by ${by}`, reason].filter(Boolean).join(': ')
  if (!said && value === undefined) return undefined
  return h('div', 'body', said && h('p', 'note', said), value !== undefined && block(value))
}

function form({ approvalId, schema, expiresAt }: ApprovalNode, session: Session) {
  const value = schema ? fieldFor(schema) : undefined
  const reason = h('input', { ariaLabel: 'Reason', placeholder: 'Reason (optional)' })
  const problem = h('p', { className: 'note problem', role: 'alert' })
  const sending = h('p', { className: 'note', role: 'status' })

  /** The server names the place in the value that does not fit, in the words of its validator. */
  function explain({ message }: Error) {
    if (!message.startsWith('value does not satisfy')) return message
    const path = /at '\/([^']*)'/.exec(message)?.[1]?.split('/') ?? []
    return value?.explain(path) ?? 'These values do not go together.'
  }

  function onAnswering() {
    const given = session.getSnapshot().answering.find((it) => it.approvalId === approvalId)
    fields.disabled = !!given
    setText(sending, given ? `Sending your ${given.approved ? 'approval' : 'denial'}…` : '')
  }

  async function answer(approved: boolean) {
    problem.textContent = ''
    try {
      const given = approved ? value?.read() : undefined
      fields.disabled = true
      await session.approve(approvalId, approved, { reason: reason.value || undefined, value: given })
    } catch (error) {
      fields.disabled = false
      problem.textContent = explain(error as Error)
    }
  }

  const fields = h(
    'fieldset',
    'answer',
    value?.element,
    reason,
    h('button', { type: 'button', onclick: () => answer(false) }, 'Deny'),
    h('button', { type: 'button', className: 'primary', onclick: () => answer(true) }, 'Approve'),
  )
  const expires = new Date(expiresAt).toLocaleString([], { dateStyle: 'medium', timeStyle: 'short' })
  onAnswering()
  return {
    element: h('div', 'body', fields, sending, problem, h('p', 'note', `Expires ${expires}`)),
    onAnswering,
  }
}
