import {
  type AssistantNode,
  describeNotice,
  type ForkOptions,
  type NoticeNode,
  type Session,
  type UserNode,
} from '@holdfast/client'
import type { ConsolePlugin } from '../binding.js'
import { copyButton, h, iconButton, writes } from '../dom.js'
import type { DrawFile } from './files.js'
import { createText } from './text.js'

/** What a prompt's buttons do, and how its files look. */
export interface PromptActions {
  drawFile: DrawFile
  edit(node: UserNode): void
  regenerate(node: UserNode): void
  fork(session: Session, at: ForkOptions): void
}

/** Draws prompts, the agent's messages, and the notices of runs that ended early. */
export const messages =
  (actions: PromptActions): ConsolePlugin =>
  ({ register }) => {
    register('chat.node', { key: 'message.user' }, ({ node, session }) => ({
      element: h(
        'div',
        {},
        node.replaced && versions(node.replaced, (before) => actions.fork(session, { before })),
        node.files && h('div', 'files sent', ...node.files.map((file) => actions.drawFile(session.id, file))),
        h(
          'div',
          'prompt',
          node.joined
            ? h('span', 'label', 'Steered')
            : h(
                'div',
                'actions',
                copyButton('Copy prompt', () => node.text),
                writes(iconButton('edit', 'Edit', () => actions.edit(node))),
                writes(iconButton('redo', 'Regenerate', () => actions.regenerate(node))),
                writes(
                  iconButton('branch', 'Fork from here', () => actions.fork(session, { runId: node.runId })),
                ),
              ),
          node.text && h('div', 'bubble', node.text),
        ),
      ),
    }))
    register('chat.node', { key: 'message.assistant' }, ({ node }) => reply(node))
    register('chat.node', { key: 'notice' }, ({ node }) => ({ element: h('p', 'notice', noticeOf(node)) }))
  }

/** The mark where edits replaced turns, with a button for the conversation as it was before each. */
function versions(seqs: readonly number[], open: (before: number) => void) {
  const buttons = seqs.map((seq, at) =>
    h('button', { type: 'button', className: 'writes', onclick: () => open(seq) }, `Open version ${at + 1}`),
  )
  return h('div', 'versions', h('span', 'note', 'Earlier turns were replaced here'), ...buttons)
}

function reply(first: AssistantNode) {
  const text = createText('text')
  let source = ''
  const element = h(
    'div',
    'reply',
    text.element,
    h(
      'div',
      'actions',
      copyButton('Copy answer', () => source),
    ),
  )
  let reasoning: ReturnType<typeof createText> | undefined
  function update(node: AssistantNode) {
    const done = node.status !== 'streaming'
    if (node.reasoning && !reasoning) {
      reasoning = createText('thoughts')
      // Open if it is all there is to see. After that it is the reader's to open and close.
      const props = { className: 'reasoning', open: !done && !node.text }
      element.prepend(h('details', props, h('summary', {}, 'Reasoning'), reasoning.element))
    }
    reasoning?.set(node.reasoning, done)
    source = node.text
    text.set(source, done)
    if (node.status === 'superseded') element.prepend(h('span', 'label', 'Superseded by a retry'))
  }
  update(first)
  return { element, update }
}

function noticeOf(node: NoticeNode) {
  const codes = [node.code, node.reason].filter(Boolean).join(', ')
  return describeNotice(node) + (codes && ` (${codes})`)
}
