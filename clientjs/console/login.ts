import type { Snapshot } from '@holdfast/client'
import { claimsOf } from '../src/ids.js'
import { ask } from './dialog.js'
import { byId } from './dom.js'

/**
 * Keeps the user's token, for this tab only. It arrives in the URL's fragment, which a browser never
 * sends, or through a dialog. Either way it stays out of the server's logs and the address bar.
 */
export function createLogin(onChange: () => void) {
  const key = `holdfast token ${location.pathname}`
  const signOut = byId('sign-out')
  const token = () => sessionStorage.getItem(key)
  /** Why the server refuses the token, or the lack of one. */
  let refusal: string | undefined
  /** The dialog opens by itself only if a refusal is the server's first answer. */
  let answered = false

  function save(value: string) {
    sessionStorage.setItem(key, value.trim().replace(/^Bearer\s+/i, ''))
    onChange()
  }

  async function signIn() {
    const value = await ask({
      title: 'Sign in',
      text: token()
        ? `The token was refused: ${refusal}`
        : 'This server needs a token: your login provider’s, or one made by “holdfast token”.',
      input: { type: 'password', ariaLabel: 'Token', placeholder: 'Token', autocomplete: 'off' },
      action: 'Sign in',
    })
    if (value) save(value)
  }

  /** Takes a token out of the address bar, if one is there. */
  function readFragment() {
    const fields = new URLSearchParams(location.hash.slice(1))
    const value = fields.get('token')
    if (!value) return
    fields.delete('token')
    history.replaceState(null, '', `#${fields}`)
    save(value)
  }

  readFragment()
  const claims = claimsOf(token() ?? undefined)
  byId('sign-in').onclick = signIn

  signOut.hidden = !token()
  signOut.onclick = () => {
    sessionStorage.removeItem(key)
    location.reload()
  }

  return {
    token,
    readFragment,
    /** Tells users apart, also with the server down. It is empty with no token. */
    user: claims ? JSON.stringify([claims.sub, claims.holdfast?.space]) : '',
    /** The only sessions that the token allows, if it names any. */
    sessions: (claims?.holdfast as { sessions?: string[] } | undefined)?.sessions,
    /** Asks for a token if the server wants another, and says whether it does. */
    askIfRefused() {
      if (refusal) signIn()
      return !!refusal
    },
    render({ error, connection }: Snapshot) {
      if (connection === 'open') refusal = undefined
      else if (error?.code === 'unauthorized') refusal = error.message
      // A dialog that opened by itself in mid-sentence would take the rest of it for the token.
      if (refusal && !answered && !byId<HTMLTextAreaElement>('prompt').value) signIn()
      answered ||= !!refusal || connection === 'open'
    },
  }
}
