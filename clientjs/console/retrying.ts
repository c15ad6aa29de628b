import { describeRetry, type Retrying, type Snapshot } from '@holdfast/client'
import { byId, setText } from './dom.js'

/** Shows why the run waits until `signal` aborts, and gives the function that draws a snapshot. */
export function openRetrying(signal: AbortSignal) {
  let shown: Retrying | undefined
  let timer: ReturnType<typeof setTimeout> | undefined

  function countDown(until: number) {
    const seconds = Math.ceil((until - Date.now()) / 1000)
    setText(byId('countdown'), seconds > 0 ? `${seconds} s` : '')
    if (seconds > 0) timer = setTimeout(countDown, 250, until)
  }

  signal.addEventListener('abort', () => clearTimeout(timer))
  byId('retrying').hidden = true
  return ({ run, lastTime = 0 }: Snapshot) => {
    if (run?.retrying === shown) return
    shown = run?.retrying
    clearTimeout(timer)
    byId('retrying').hidden = !shown
    setText(byId('retry-cause'), shown ? describeRetry(shown) : '')
    // A browser whose clock is behind the server's must not count for longer than the wait is.
    if (shown) countDown(Math.min(shown.retryAt, Date.now() + shown.retryAt - lastTime))
  }
}
