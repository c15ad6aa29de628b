import type { ChatInit, DataUIPart, UIDataTypes, UIMessage } from 'ai'
import { guard, HoldfastError } from '../errors.js'
import type { Session, Snapshot } from '../session.js'
import { isActive, type NoticeNode } from '../view.js'
import { createChunker } from './chunks.js'
import { endingOf } from './ending.js'
import { awaitsFile } from './files.js'
import { replyId, userMessage, userMessageId } from './messages.js'
import { replyOf } from './reply.js'
import { stateOf } from './state.js'

/** The callbacks of useChat that are about replies and refusals. */
export interface Listeners<Message extends UIMessage>
  extends Pick<ChatInit<Message>, 'onData' | 'onFinish' | 'onError'> {
  /** Hands back a message that will not run, so that the user need not type it again. */
  onRefused?(message: Message, error: Error): void
}

/** The refusals of other pages' prompts that a chat has told of. They outlast its mount. */
const handedBack = new WeakSet<Error>()

/** The error of a run that failed. */
export const failureOf = ({ code, message, reason }: Pick<NoticeNode, 'code' | 'message' | 'reason'>) =>
  new HoldfastError(code ?? 'failed', message ?? 'the run failed', false, reason)

/** Tells of each run that is active or starts from now on, whichever tab began it, until the result is called. */
export function reportNews(session: Session, listeners: () => Listeners<UIMessage>): () => void {
  const following = new Map<string, ReturnType<typeof createChunker>>()
  let last: Snapshot | undefined

  function follow(runId: string) {
    const chunker = createChunker((chunk) => {
      if ('data' in chunk) guard(() => listeners().onData?.(chunk as DataUIPart<UIDataTypes>))
    })
    following.set(runId, chunker)
  }

  function look(view: Snapshot) {
    const { error } = view
    if (error?.command?.type === 'prompt' && !handedBack.has(error)) {
      const message = userMessage(userMessageId(error.command.runId), error.command)
      handedBack.add(error)
      guard(() => listeners().onError?.(error))
      guard(() => listeners().onRefused?.(message, error))
    }
    if (!view.synced) return
    if (view.epoch !== last?.epoch) following.clear()
    const since = view.epoch === last?.epoch ? last.lastSeq : view.lastSeq
    const active = isActive(view.run) ? view.run.runId : undefined
    last = view
    for (const { runId, seq } of view.nodes) {
      if ((seq > since || runId === active) && !following.has(runId)) follow(runId)
    }
    for (const [runId, chunker] of following) {
      const nodes = view.nodes.filter((node) => node.runId === runId)
      chunker.update(nodes)
      if (runId === active || awaitsFile(nodes)) continue
      following.delete(runId)
      // A run with no nodes was replaced.
      const { failure, finishReason } = nodes.length ? endingOf(nodes) : {}
      if (failure) guard(() => listeners().onError?.(failureOf(failure)))
      guard(() =>
        listeners().onFinish?.({
          message: replyOf(replyId(runId), nodes),
          messages: stateOf(view).messages,
          isAbort: !failure && !finishReason,
          isError: !!failure,
          isDisconnect: false,
          finishReason,
        }),
      )
    }
  }

  const stop = session.subscribe(look)
  look(session.getSnapshot())
  return stop
}
