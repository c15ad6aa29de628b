import { HoldfastError } from '../errors.js'
import type { PromptOptions } from '../protocol.js'
import type { Session } from '../session.js'
import type { View } from '../view.js'
import { messageKey, userMessageId } from './messages.js'

/** The ids of the runs in a view. */
export const runsOf = ({ nodes }: View) => new Set(nodes.map((node) => node.runId))

/**
 * The options of a prompt that takes the place of a user's message, if that ever had a run. A chat
 * does not follow other tabs, so its view may hold runs that it has not `shown`. Those are never replaced.
 */
export async function replacing(
  session: Session,
  messageId: string,
  shown: ReadonlySet<string> | undefined,
): Promise<PromptOptions> {
  const isOfMessage = (runId: string) => userMessageId(runId) === messageKey(messageId)
  await session.ready()
  for (;;) {
    const view = session.getSnapshot()
    const runs = [...runsOf(view)]
    const at = runs.findLastIndex(isOfMessage)
    if (at < 0 && view.hasMore) {
      await session.loadOlder()
      continue
    }
    const everRan = [...runs, ...(shown ?? [])].some(isOfMessage)
    if (shown && everRan && runs.slice(Math.max(at, 0)).some((runId) => !shown.has(runId))) {
      throw new HoldfastError('conflict', 'the conversation has changed elsewhere; load it again')
    }
    return at < 0 ? {} : { replaces: runs[at], lastRunId: view.run?.runId, ifBusy: 'interrupt' }
  }
}
