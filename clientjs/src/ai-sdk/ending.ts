import type { ChatNode, NoticeNode } from '../view.js'

/** How a run that has ended did so, in the terms of useChat. One that was cancelled has neither field. */
export function endingOf(nodes: readonly ChatNode[]): {
  failure?: NoticeNode
  finishReason?: 'stop' | 'length' | 'content-filter'
} {
  const notice = nodes.find((node) => node.kind === 'notice')
  if (notice?.status === 'failed') return { failure: notice }
  if (notice?.status === 'cancelled') return {}
  if (!notice) return { finishReason: 'stop' }
  return { finishReason: notice.finishReason === 'length' ? 'length' : 'content-filter' }
}
