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
  /** The token, or lack of one, for which the dialog was last shown. */
  let askedFor: string | null | undefined

  function save(value: string) {
    sessionStorage.setItem(key, value.trim().replace(/^Bearer\s+/i, ''))
    signOut.hidden = false
    onChange()
  }

  signOut.hidden = !token()
  signOut.onclick = () => {
    sessionStorage.removeItem(key)
    location.reload()
  }

  return {
    token,
    /** Takes a token out of the address bar, if one is there. */
    readFragment() {
      const fields = new URLSearchParams(location.hash.slice(1))
      const value = fields.get('token')
      if (!value) return
      fields.delete('token')
      history.replaceState(null, '', `#${fields}`)
      save(value)
    },
    /** Asks for a token, once for each that is refused. */
    async refused(why: string) {
      if (askedFor === token()) return
      askedFor = token()
      const value = await ask({
        title: 'Sign in',
        text: askedFor
          ? `The token was refused: ${why}`
          : 'This server needs a token: your login provider’s, or one made by “holdfast token”.',
        input: { type: 'password', ariaLabel: 'Token', placeholder: 'Token', autocomplete: 'off' },
        action: 'Sign in',
      })
      if (value) return save(value)
      // The button reloads the page, which asks again.
      signOut.textContent = 'Sign in'
      signOut.hidden = false
    },
  }
}
