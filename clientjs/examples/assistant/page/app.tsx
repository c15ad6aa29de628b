import { useSessionList } from '@holdfast/client/react'
import { parseResponse } from 'hono/client'
import useSWR from 'swr'
import { api, type Me, setLogin } from './api.js'
import { Chat } from './chat.js'

/** The sidebar, and beside it what `id` names: the usage, or a chat. */
export function App({ id, me, owner }: { id: string; me: Me; owner: string }) {
  const { sessions, hasMore, loadMore } = useSessionList()
  return (
    <>
      <aside>
        <h1>{`${me.name} at ${me.tenant}`}</h1>
        {!me.isSupport && <a href={`#${crypto.randomUUID()}`}>New chat</a>}
        {me.isSupport &&
          me.owners.map((name) => <a key={name} href={`?owner=${name}`}>{`${name}’s chats`}</a>)}
        <a href="#usage">Usage</a>
        <a href="/" onClick={() => setLogin('')}>
          Log out
        </a>
        {sessions.map(({ sessionId, title, status }) => (
          <a key={sessionId} href={`#${sessionId}`} aria-current={sessionId === id}>
            {status !== 'idle' && <mark>{status}</mark>} {title || 'Untitled'}
          </a>
        ))}
        {hasMore && <input type="button" value="More" onClick={loadMore} />}
      </aside>
      {id === 'usage' ? <Usage /> : <Chat key={id} id={id} me={me} owner={owner} />}
    </>
  )
}

function Usage() {
  const { data } = useSWR('usage', () => parseResponse(api.usage.$get()), { refreshInterval: 2000 })
  if (!data) return <main aria-busy />
  return (
    <main>
      <h2>Usage this month</h2>
      <p>{`${data.total.toLocaleString()} of ${data.quota.toLocaleString()} tokens`}</p>
      <progress aria-label="Quota" value={data.total} max={data.quota} />
      <ul>
        {data.rows.map(({ user, model, tokens }) => (
          <li key={`${user} ${model}`}>{`${user}, on the ${model} model: ${tokens.toLocaleString()}`}</li>
        ))}
      </ul>
    </main>
  )
}
