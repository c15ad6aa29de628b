import type { PlanNode, SourceNode, SubagentNode, ToolCallNode } from '@holdfast/client'
import type { ConsolePlugin, ConsoleSlots } from '../binding.js'
import { h, icon, setBadge } from '../dom.js'
import { resultForm } from '../tools.js'

const toolLabels: Partial<Record<ToolCallNode['status'], string>> = {
  waiting: 'needs approval',
  unknown: 'outcome unknown',
}

/** Draws tool calls, plans, sub-agents, sources and custom nodes. A tool's card is filled by the `tool.view` slot. */
export const cards =
  (slots: ConsoleSlots): ConsolePlugin =>
  ({ register }) => {
    register('chat.node', { key: 'tool-call' }, ({ node: first, session }) => {
      const badge = h('span', 'badge')
      const body = h('div', 'body')
      let form: HTMLElement | undefined
      function update(node: ToolCallNode) {
        const awaited = node.client && node.status === 'running'
        setBadge(badge, node.status, awaited ? 'waiting for a browser' : toolLabels[node.status])
        form = awaited ? (form ?? resultForm(node, session)) : undefined
        body.replaceChildren(
          ...slots.render('tool.view', { node, session }, node.name).map((view) => view.element),
          node.truncated ? h('p', 'note', 'The result was cut at the server’s limit.') : '',
          form ?? '',
        )
      }
      update(first)
      const summary = h('summary', 'head', icon('tool'), h('code', 'name', first.name), badge)
      return { element: h('details', { className: 'card', open: true }, summary, body), update }
    })

    register('chat.node', { key: 'plan' }, ({ node }) => ({ element: plan(node) }))

    register('chat.node', { key: 'subagent' }, ({ node }) => ({ element: subagent(node) }))

    register('chat.node', { key: 'source' }, ({ node }) => ({ element: source(node) }))

    register('chat.node', { key: 'custom' }, ({ node, session }) => ({
      element: h(
        'div',
        {},
        ...slots.render('custom.view', { node, session }, node.name).map((view) => view.element),
      ),
    }))
  }

function plan({ steps }: PlanNode) {
  const done = steps.filter((step) => step.status === 'completed').length
  const rows = steps.map(({ text, status }) =>
    h('li', status, h('span', { className: 'mark', role: 'img', ariaLabel: status.replace('_', ' ') }), text),
  )
  const head = h(
    'div',
    'head',
    icon('list'),
    h('span', 'name', 'Plan'),
    h('span', 'note', `${done} of ${steps.length}`),
  )
  return h('div', 'card', head, h('ol', 'steps', ...rows))
}

function source({ url = '', title }: SourceNode) {
  const name = title || url
  const link = /^https?:\/\//i.test(url) && h('a', { href: url, target: '_blank', rel: 'noreferrer' }, name)
  return h('div', 'head', icon('file'), h('span', 'note', 'Source'), link || h('span', 'name', name))
}

function subagent({ name, status }: SubagentNode) {
  const badge = h('span', 'badge')
  setBadge(badge, status)
  return h(
    'div',
    'head subagent',
    icon('branch'),
    h('span', 'note', 'Sub-agent'),
    h('span', 'name', name),
    badge,
  )
}
