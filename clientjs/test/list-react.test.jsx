// @vitest-environment happy-dom
import { HoldfastProvider, useAgents, useSessionList } from '@holdfast/client/react'
import { StrictMode } from 'react'
import { createRoot } from 'react-dom/client'
import { renderToString } from 'react-dom/server'
import { expect, test } from 'vitest'
import { scriptedClient } from './support/fakes.js'

function Sidebar({ project }) {
  const { sessions, ready } = useSessionList({ metadata: { project } })
  return ready ? sessions.map((row) => row.title).join() : 'loading'
}

test('useSessionList follows its rows and its filter, and stops watching when it unmounts', async () => {
  const rowOf = (project, title) => ({ sessionId: project, title, updatedAt: 1, metadata: { project } })
  const asked = []
  let watcher
  const { client, calls } = scriptedClient({
    async fetch(url) {
      asked.push(new URL(url).searchParams.get('metadata.project'))
      return Response.json({ sessions: [rowOf(asked.at(-1), `of ${asked.at(-1)}`)] })
    },
    resume(sink) {
      watcher = sink
      sink.receive({ type: 'ack' })
    },
  })
  const app = (project) => (
    <StrictMode>
      <HoldfastProvider client={client}>
        <Sidebar project={project} />
      </HoldfastProvider>
    </StrictMode>
  )
  expect(renderToString(app('x'))).toBe('loading')
  expect(calls).toEqual([])

  const element = document.createElement('div')
  const root = createRoot(element)
  const shows = (text) => expect.poll(() => element.textContent).toBe(text)
  root.render(app('x'))
  await shows('of x')
  const before = asked.length
  root.render(app('x'))
  watcher.receive({ type: 'session', sessionId: 'x', row: rowOf('x', 'renamed') })
  await shows('renamed')
  expect(asked).toHaveLength(before)
  root.render(app('y'))
  await shows('of y')
  root.unmount()
  expect(calls.at(-1)).toBe('detach')
})

const Agents = () => useAgents().join()

test('useAgents asks until the server answers', async () => {
  let asked = 0
  const fetch = async () => (asked++ ? Response.json({ agents: ['fast', 'smart'] }) : Response.error())
  const element = document.createElement('div')
  const root = createRoot(element)
  root.render(
    <HoldfastProvider client={scriptedClient({ fetch }).client}>
      <Agents />
    </HoldfastProvider>,
  )
  await expect.poll(() => element.textContent).toBe('fast,smart')
  root.unmount()
})
