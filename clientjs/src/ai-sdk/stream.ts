import type { UIMessage, UIMessageChunk } from 'ai'
import { describeRetry } from '../describe.js'
import { fatalError } from '../errors.js'
import type { Snapshot } from '../session.js'
import { awaitsClient } from '../tools.js'
import { isActive, type Retrying } from '../view.js'
import { createChunker } from './chunks.js'
import { endingOf } from './ending.js'
import { awaitsFile, type FileSession } from './files.js'
import { replyId } from './messages.js'

interface StreamOptions {
  signal?: AbortSignal
  /** The seq of the run's first event, if the view may not have reached it yet. */
  seq?: number
  /** The message that this stream continues, and the approvals and calls that were just answered. */
  shown?: UIMessage
  answered?: string[]
}

/**
 * Streams one run as one assistant message, from its start. The stream ends with the run, or when
 * the run asks for approval or for a page's tool. Aborting or cancelling the stream leaves the run alone.
 */
export function streamRun(chat: FileSession, runId: string, options: StreamOptions) {
  const session = chat.wanting(
    (holder) => holder.runId === runId && 'kind' in holder && holder.kind === 'file',
  )
  const { signal, seq = -1, shown, answered = [] } = options
  let stop = () => {}

  function start(controller: ReadableStreamDefaultController<UIMessageChunk>) {
    const chunker = createChunker((chunk) => controller.enqueue(chunk), shown)
    let retrying: Retrying | undefined

    /** A wait is transient, since a part could not be taken out of the message when it is over. */
    function showWait(next?: Retrying) {
      if (next === retrying) return
      retrying = next
      const data = next ? { ...next, text: describeRetry(next) } : null
      controller.enqueue({ type: 'data-retrying', data, transient: true })
    }

    function finish(last: UIMessageChunk) {
      stop()
      showWait()
      chunker.close()
      controller.enqueue(last)
      controller.close()
    }

    function update(view: Snapshot) {
      const refused = view.error?.command
      const error = refused?.type === 'prompt' && refused.runId === runId ? view.error : fatalError(view)
      if (error) {
        stop()
        return controller.error(error)
      }
      if (!view.synced || (view.lastSeq < seq && view.epoch === epoch)) return
      if ([...view.queued, ...view.pending].some((prompt) => prompt.runId === runId)) return
      const nodes = view.nodes.filter((node) => node.runId === runId)
      // It was taken off the queue, replaced or deleted.
      if (!nodes.length && view.run?.runId !== runId) return finish({ type: 'abort' })
      // A stream cannot put a part in front of those that it has sent.
      if (awaitsFile(nodes)) return
      chunker.update(nodes)
      if (isActive(view.run) && view.run.runId === runId) {
        showWait(view.run.retrying)
        const asks = nodes.some(
          (node) =>
            (node.kind === 'approval' && node.status === 'waiting' && !answered.includes(node.approvalId)) ||
            (awaitsClient(node) && !answered.includes(node.callId)),
        )
        if (asks) finish({ type: 'finish', finishReason: 'tool-calls' })
        return
      }
      const { failure, finishReason } = endingOf(nodes)
      if (failure) finish({ type: 'error', errorText: failure.message ?? 'the run failed' })
      else finish(finishReason ? { type: 'finish', finishReason } : { type: 'abort' })
    }

    controller.enqueue({ type: 'start', messageId: replyId(runId) })
    const { epoch } = session.getSnapshot()
    const unsubscribe = session.subscribe(update)
    const abort = () => finish({ type: 'abort' })
    stop = () => {
      unsubscribe()
      signal?.removeEventListener('abort', abort)
    }
    signal?.addEventListener('abort', abort)
    if (signal?.aborted) abort()
    else update(session.getSnapshot())
  }

  return new ReadableStream<UIMessageChunk>({ start, cancel: () => stop() })
}
