import { isActive, type PromptOptions, type Session, type Snapshot, type UserNode } from '@holdfast/client'
import { byId, setText } from './dom.js'
import { offerTools } from './tools.js'

/** Runs the prompt box for one session until `signal` aborts. */
export function openComposer(session: Session, signal: AbortSignal, report: (error?: unknown) => void) {
  const form = byId<HTMLFormElement>('composer')
  const input = byId<HTMLTextAreaElement>('prompt')
  const ifBusy = byId<HTMLSelectElement>('if-busy')
  const stop = byId('stop')
  const toolsFor = offerTools(session, signal)
  /** The run that the text in the box will replace. */
  let editing: string | undefined

  function setEditing(runId: string | undefined, text: string) {
    editing = runId
    byId('editing').hidden = !runId
    input.value = text
  }

  async function send(text: string, replaces?: string) {
    report()
    try {
      const busy = ifBusy.hidden ? undefined : (ifBusy.value as PromptOptions['ifBusy'])
      const agent = byId<HTMLSelectElement>('agent').value || undefined
      // An active run is the replaced one or a later one, so it is about to be forgotten anyway.
      await session.prompt(text, {
        agent,
        tools: toolsFor(text),
        replaces,
        ifBusy: replaces ? 'interrupt' : busy,
      })
    } catch (error) {
      const { code } = error as { code: string }
      if (['cancelled', 'user_changed'].includes(code)) return
      report(error)
      // A refused prompt goes back into the box, so that it is not lost.
      if (input.value || signal.aborted) input.value = [text, input.value].filter(Boolean).join('\n\n')
      // After a conflict, one more Enter must not erase what the user has only just been shown.
      else setEditing(code === 'conflict' ? undefined : replaces, text)
    }
  }

  function onSubmit(event: Event) {
    event.preventDefault()
    if (!input.value.trim()) return
    const [text, replaces] = [input.value, editing]
    setEditing(undefined, '')
    send(text, replaces)
  }

  function onKey(event: KeyboardEvent) {
    if (event.isComposing) return
    if (event.key === 'Enter' && !event.shiftKey) onSubmit(event)
    else if (event.key === 'Escape' && editing) setEditing(undefined, '')
  }

  function onStop() {
    session.cancel().catch(report)
    input.focus()
  }

  // A draft comes along to the next session, but an edit belongs to its own.
  signal.addEventListener('abort', () => editing && setEditing(undefined, ''))
  form.addEventListener('submit', onSubmit, { signal })
  input.addEventListener('keydown', onKey, { signal })
  stop.addEventListener('click', onStop, { signal })
  byId('cancel-edit').addEventListener('click', () => setEditing(undefined, ''), { signal })

  return {
    send,
    edit(node: UserNode) {
      setEditing(node.runId, node.text)
      input.focus()
    },
    render({ run }: Snapshot) {
      if (stop.hidden === isActive(run)) stop.hidden = ifBusy.hidden = !isActive(run)
      setText(byId('run'), describe(run))
    },
  }
}

function describe(run: Snapshot['run']) {
  if (!run) return 'Enter sends. Shift+Enter adds a line.'
  const { status, attempt, usage } = run
  const words = {
    running: 'Running…',
    waiting: 'Waiting for approval',
    completed: 'Completed',
    cancelled: 'Stopped',
    failed: 'Failed',
  }
  const part = (count: number | undefined, name: string) =>
    count ? ` (${count.toLocaleString()} ${name})` : ''
  const tokens =
    usage &&
    `${usage.inputTokens.toLocaleString()} tokens in${part(usage.cachedTokens, 'cached')}, ` +
      `${usage.outputTokens.toLocaleString()} out${part(usage.reasoningTokens, 'reasoning')}`
  return [words[status], attempt && 'recovered after a restart', tokens].filter(Boolean).join(' · ')
}
