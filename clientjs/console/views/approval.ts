import type { ApprovalNode, Session } from '@holdfast/client'
import type { ConsolePlugin } from '../binding.js'
import { block, h, icon, setBadge } from '../dom.js'
import { fieldFor } from './fields.js'

/** Draws an approval: a form while it waits, and its outcome afterwards. */
export const approvals: ConsolePlugin = ({ register }) => {
  register('chat.node', { key: 'approval' }, ({ node, session }) => {
    const badge = h('span', 'badge')
    setBadge(badge, node.status)
    const question = node.prompt || (node.callId ? 'Allow this tool call?' : 'Go on?')
    const head = h('div', 'head', icon('shield'), h('span', 'name', question), badge)
    return {
      element: h(
        'div',
        'card approval',
        head,
        node.status === 'waiting' ? form(node, session) : outcome(node),
      ),
    }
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

  async function answer(approved: boolean) {
    fields.disabled = true
    problem.textContent = ''
    try {
      const given = approved ? value?.read() : undefined
      await session.approve(approvalId, approved, { reason: reason.value || undefined, value: given })
    } catch (error) {
      problem.textContent = (error as Error).message
      fields.disabled = false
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
  return h('div', 'body', fields, problem, h('p', 'note', `Expires ${expires}`))
}
