import {
  type FileRef,
  isActive,
  type PromptOptions,
  type Session,
  type Snapshot,
  type UserNode,
} from '@holdfast/client'
import type { FileInput, Files } from '@holdfast/client/files'
import { openAttachments } from './attachments.js'
import { ask } from './dialog.js'
import { byId, setText } from './dom.js'
import { type Drafts, putBack } from './drafts.js'
import { offerTools } from './tools.js'

/** What the prompt box needs of the page. */
interface Host {
  drafts: Drafts
  files: Files
  report(error?: unknown): void
  /** Asks the user to sign in if they have to, and says whether it did. */
  askIfRefused(): boolean
}

/** Safari ends a composition before it reports the key that did so, with this code. */
const imeKeyCode = 229

/** The refusals of earlier pages' prompts whose text is back in its box. */
const givenBack = new WeakSet<Error>()

/** Runs the prompt box for one session until `signal` aborts. */
export function openComposer(
  session: Session,
  signal: AbortSignal,
  { drafts, files, report, askIfRefused }: Host,
) {
  const form = byId<HTMLFormElement>('composer')
  const input = byId<HTMLTextAreaElement>('prompt')
  const ifBusy = byId<HTMLSelectElement>('if-busy')
  const stop = byId('stop')
  const toolsFor = offerTools(session, signal)
  const attachments = openAttachments(session, files, signal)
  const draft = () => drafts.get(session.id)
  /** The run that Stop was drawn for. */
  let stoppable: string | undefined

  function showDraft() {
    const { text, edit } = draft()
    byId('editing').hidden = !edit
    if (input.value !== (edit?.text ?? text)) input.value = edit?.text ?? text
  }

  function onInput() {
    const { edit } = draft()
    drafts.update(session.id, edit ? { edit: { ...edit, text: input.value } } : { text: input.value })
  }

  const giveBack = (text: string) => drafts.update(session.id, { text: putBack(text, draft().text) })

  function endEdit() {
    drafts.update(session.id, { edit: undefined })
    input.focus()
  }

  async function send(
    text: string,
    { replaces, lastRunId }: PromptOptions = {},
    inputs: readonly FileInput[] = [],
  ) {
    report()
    drafts.started(session.id)
    // The outbox takes a prompt only once its files are uploaded.
    const onLeave = () => session.getSnapshot().pending.some((it) => it.text === text) || giveBack(text)
    if (inputs.some((file) => file instanceof File)) addEventListener('pagehide', onLeave)
    try {
      const busy = ifBusy.hidden ? undefined : (ifBusy.value as PromptOptions['ifBusy'])
      // The choice is for one prompt, so that the next does not interrupt by surprise.
      ifBusy.value = 'queue'
      const agent = byId<HTMLSelectElement>('agent').value || undefined
      // An active run is the replaced one or a later one, so it is about to be forgotten anyway.
      await attachments.prompt(text, inputs, {
        agent,
        tools: toolsFor(text),
        replaces,
        lastRunId,
        ifBusy: replaces ? 'interrupt' : busy,
      })
    } catch (error) {
      const { code } = error as { code: string }
      if (['cancelled', 'closed', 'user_changed'].includes(code)) return
      report(error)
      // A refused prompt goes back into its session's box, so that it is not lost.
      // After a conflict, one more Enter must not erase what the user has only just been shown.
      const asEdit = replaces && code !== 'conflict' && !draft().edit && !draft().text
      const kept = inputs.filter((file): file is FileRef => !(file instanceof Blob))
      if (asEdit) drafts.update(session.id, { edit: { runId: replaces, text, original: '', files: kept } })
      else giveBack(text)
    } finally {
      removeEventListener('pagehide', onLeave)
    }
  }

  function onSubmit(event: Event) {
    event.preventDefault()
    const [text, { edit }] = [input.value, draft()]
    const kept = edit?.files ?? []
    if ((!text.trim() && attachments.isEmpty() && !kept.length) || askIfRefused()) return
    drafts.update(session.id, edit ? { edit: undefined } : { text: '' })
    // A stored edit can be sent before its session has loaded. Its own run is then the only one that was seen.
    const lastRunId = session.getSnapshot().run ? undefined : edit?.runId
    send(text, { replaces: edit?.runId, lastRunId }, [...kept, ...attachments.take()])
  }

  function onKey(event: KeyboardEvent) {
    if (event.isComposing || event.keyCode === imeKeyCode) return
    if (event.key === 'Enter' && !event.shiftKey) onSubmit(event)
    else if (event.key === 'Escape') endEdit()
  }

  function onStop() {
    if (stoppable) session.cancel(stoppable).catch(report)
    input.focus()
  }

  form.addEventListener('submit', onSubmit, { signal })
  input.addEventListener('input', onInput, { signal })
  input.addEventListener('keydown', onKey, { signal })
  stop.addEventListener('click', onStop, { signal })
  byId('cancel-edit').addEventListener('click', endEdit, { signal })
  ifBusy.value = 'queue'
  drafts.onChange(showDraft)
  showDraft()

  return {
    send,
    edit({ runId, text: original, files: kept }: UserNode) {
      const { text, edit } = draft()
      if (edit?.runId !== runId) {
        const unsent = edit && edit.text !== edit.original ? edit.text : ''
        drafts.update(session.id, {
          text: putBack(unsent, text),
          edit: { runId, text: original, original, files: kept },
        })
      }
      input.focus()
    },
    async regenerate({ runId, seq, text, files: kept }: UserNode) {
      const { nodes, run } = session.getSnapshot()
      const later = new Set(nodes.filter((node) => node.seq > seq).map((node) => node.runId))
      later.delete(runId)
      const turns = later.size === 1 ? 'the turn' : `the ${later.size} turns`
      const warning = `This also replaces ${turns} after it. “Open version” brings back the conversation as it is now.`
      const question = { title: 'Regenerate from here?', text: warning, action: 'Replace', danger: true }
      if (later.size && (await ask(question)) === undefined) return
      await send(text, { replaces: runId, lastRunId: run?.runId }, kept)
    },
    /** Moves the unsent prompts back into the box. */
    takeBack({ pending, cancelling }: Snapshot) {
      for (const { runId, text } of pending.toReversed()) {
        if (cancelling.some((cancel) => cancel.runId === runId)) continue
        giveBack(text)
        session.cancel(runId).catch(() => {})
      }
    },
    render({ run, cancelling, error }: Snapshot) {
      if (error?.command?.type === 'prompt' && !givenBack.has(error)) {
        givenBack.add(error)
        giveBack(error.command.text)
      }
      stoppable = isActive(run) ? run.runId : undefined
      if (stop.hidden === !!stoppable) {
        stop.hidden = ifBusy.hidden = !stoppable
        ifBusy.value = 'queue'
      }
      const stopping = cancelling.some(({ runId }) => runId === stoppable)
      setText(byId('run'), stopping ? 'Stopping…' : describe(run))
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
