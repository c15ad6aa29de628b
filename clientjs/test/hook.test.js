import { Chat } from '@ai-sdk/react'
import { createClient, socketLink } from '@holdfast/client'
import { createChatTransport } from '@holdfast/client/ai-sdk'
import { sseLink } from '@holdfast/client/sse'
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest'
import WebSocket from 'ws'
import { startWithHook } from './support/backend.js'

/** The function that lets each session's run "slow" pass the hook. */
const held = new Map()
const asked = []
let server
beforeAll(async () => {
  server = await startWithHook(async ({ sessionId, runId, text }) => {
    asked.push(sessionId)
    if (runId === 'slow') await new Promise((resolve) => held.set(sessionId, resolve))
    return text === 'one too many' ? { refuse: { code: 'quota', message: 'Used up.' } } : {}
  })
})
afterAll(() => server.stop())

function connect(link) {
  const client = createClient({ url: server.url, WebSocket, link })
  onTestFinished(client.close)
  return client
}
const links = Object.entries({ socket: socketLink, sse: sseLink })

test.for(links)(
  'useChat picks its agent, and can tell a quota from other errors (%s)',
  async ([name, link]) => {
    const id = `chat-${name}`
    const chat = new Chat({ id, transport: createChatTransport(connect(link), { agent: () => 'careful' }) })
    await chat.sendMessage({ text: '/stream 1 0' })
    await chat.sendMessage({ text: '/stream 1 0' }, { metadata: { agent: 'fast' } })
    await chat.sendMessage({ text: 'one too many' })
    expect(chat.error).toMatchObject({ code: 'refused', reason: 'quota', message: 'Used up.', retry: false })
    expect(asked.filter((other) => other === id)).toHaveLength(3)
    await chat.sendMessage({ text: 'hello' }, { metadata: { agent: 'nobody' } })
    expect(chat.error.code).toBe('not_found')
    expect(await server.agentsOf(id)).toEqual(['careful', 'fast'])
  },
)

test.for(links)('a prompt at the hook holds back its own cancel, and no other (%s)', async ([name, link]) => {
  const session = connect(link).session(name)
  session.subscribe(() => {})
  await session.prompt('/approve', { runId: 'active' })
  const slow = session.prompt('/approve', { runId: 'slow' })
  await expect.poll(() => held.has(name), { timeout: 20_000 }).toBe(true)
  const cancels = [session.cancel('slow'), session.cancel('active')]
  await expect.poll(() => session.getSnapshot().run?.status, { timeout: 20_000 }).toBe('cancelled')
  held.get(name)()
  await slow
  expect(await Promise.all(cancels)).toMatchObject([{ cancelled: true }, { cancelled: true }])
})
