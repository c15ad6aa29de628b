import type { NoticeNode, Retrying } from './view.js'

const causes = new Map([
  ['upstream_unreachable', 'The model cannot be reached.'],
  ['upstream_rate_limited', 'The model is getting too many requests.'],
  ['upstream_timeout', 'The model took too long to answer.'],
  ['upstream_incomplete', 'The model’s answer broke off.'],
])

/** Says why a run waits, in English that an end user can read. */
export const describeRetry = ({ code, attempt }: Retrying): string =>
  code === 'upstream_slow'
    ? 'The model is taking a while to answer…'
    : `${causes.get(code) ?? 'The model had an error.'} Trying again (attempt ${attempt})…`

/** Says why a run ended early, in English that an end user can read. */
export function describeNotice({ status, message, finishReason }: NoticeNode): string {
  if (status === 'failed') return `The run failed: ${message}`
  if (status === 'cancelled') return 'Stopped.'
  return finishReason === 'length'
    ? 'The reply was cut off at the model’s token limit.'
    : 'The model declined to answer, or a content filter stopped it.'
}
