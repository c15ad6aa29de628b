import type { Session, ToolCallNode } from '@holdfast/client'
import { answerCall, registerTools, type ToolResult } from '@holdfast/client/tools'
import { h } from './dom.js'

/**
 * Runs the console's own tool until `signal` aborts, and gives the function that picks a prompt's tools.
 * Only a prompt that starts with /browser declares it, since not every model takes tools.
 */
export function offerTools(session: Session, signal: AbortSignal) {
  const { declared, stop } = registerTools(session, {
    local_time: { description: 'Gives the time on the user’s device.', run: () => new Date().toString() },
  })
  signal.addEventListener('abort', stop)
  return (text: string) => (text.trimStart().startsWith('/browser') ? declared : undefined)
}

/** Lets a developer stand in for the page whose tool a call waits for. */
export function resultForm({ callId }: ToolCallNode, session: Session) {
  const input = h('input', { ariaLabel: 'Result', placeholder: 'Result, as JSON or text' })
  const problem = h('p', { className: 'note problem', role: 'alert' })

  async function send(result: ToolResult) {
    fields.disabled = true
    problem.textContent = ''
    await answerCall(session, callId, result).catch((error) => {
      problem.textContent = error.message
      fields.disabled = false
    })
  }

  const fail = () => send({ error: input.value || 'The tool failed.' })
  const succeed = () => send({ output: jsonOrText(input.value) })
  const fields = h(
    'fieldset',
    'answer',
    input,
    h('button', { type: 'button', onclick: fail }, 'Send error'),
    h('button', { type: 'button', className: 'primary', onclick: succeed }, 'Send result'),
  )
  return h('div', {}, fields, problem)
}

function jsonOrText(text: string): unknown {
  try {
    return JSON.parse(text)
  } catch {
    return text
  }
}
