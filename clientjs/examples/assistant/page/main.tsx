import { createClient } from '@holdfast/client'
import { HoldfastProvider } from '@holdfast/client/react'
import { parseResponse } from 'hono/client'
import { useActionState } from 'react'
import { createRoot } from 'react-dom/client'
import { api, setLogin } from './api.js'
import { App } from './app.js'

async function logIn(_error: string, form: FormData): Promise<string> {
  const json = { name: String(form.get('name')), password: String(form.get('password')).trim() }
  const response = await api.login.$post({ json }).catch(() => undefined)
  if (!response?.ok) return response ? 'Wrong name or password.' : 'The server is away. Try again.'
  setLogin(await response.text())
  return ''
}

function Login() {
  const [error, action] = useActionState(logIn, '')
  return (
    <main>
      <h1>Assistant</h1>
      <p>The names and passwords are in your terminal.</p>
      <form action={action}>
        <input name="name" aria-label="Name" placeholder="Name" autoCapitalize="none" required />
        <input name="password" aria-label="Password" placeholder="Password" type="password" required />
        <button type="submit">Log in</button>
      </form>
      <p role="alert">{error}</p>
    </main>
  )
}

const root = createRoot(document.body)
const response = await api.me.$get()
if (response.ok) {
  const me = await response.json()
  const owner = new URLSearchParams(location.search).get('owner') ?? me.owners[0] ?? me.name
  const token = () => parseResponse(api.token[':owner'].$post({ param: { owner } }))
  const client = createClient({ url: me.holdfastUrl, token, storage: localStorage })
  const draw = () =>
    root.render(
      <HoldfastProvider client={client}>
        <App id={location.hash.slice(1) || 'first'} me={me} owner={owner} />
      </HoldfastProvider>,
    )
  addEventListener('hashchange', draw)
  draw()
} else {
  root.render(<Login />)
}
