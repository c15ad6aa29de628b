import type { HoldfastError, Snapshot } from '@holdfast/client'
import { byId, setText } from './dom.js'

/** The client's words for this are for developers. The console's URL and origin are always right. */
const isUnreachable = (error?: Error | null) => /^(cannot reach|not connected)/.test(error?.message ?? '')

/** Runs the line that says what is wrong: with the connection, or else with the last command. */
export function createProblems() {
  let commandError: Error | undefined
  let state: Pick<Snapshot, 'connection' | 'error'> = { connection: 'connecting', error: null }

  function describe() {
    if (state.error?.code === 'unauthorized') return 'Sign in to go on. What you type is kept.'
    if (isUnreachable(state.error)) return 'This page cannot reach the server. It keeps trying.'
    if (state.error) return state.error.message
    if (isUnreachable(commandError)) return 'That was not done: this page cannot reach the server.'
    return commandError?.message ?? ''
  }

  function draw() {
    const text = describe()
    setText(byId('problem-text'), text)
    byId('problem').hidden = !text
    byId('sign-in').hidden = state.error?.code !== 'unauthorized'
  }

  return {
    /** Shows why a command failed or, with no argument, takes that away. */
    report(error?: unknown) {
      commandError = error as Error | undefined
      draw()
    },
    render(snapshot: Snapshot) {
      const back = snapshot.connection === 'open' && state.connection !== 'open'
      if (back && (commandError as HoldfastError | undefined)?.retry) commandError = undefined
      state = snapshot
      draw()
    },
  }
}
