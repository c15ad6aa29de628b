import { createClient, createSessions } from '@holdfast/client'
import { claimed } from '@holdfast/client/agent'
import { expect, test, vi } from 'vitest'
import WebSocket from 'ws'
import { startServer } from './support/server.js'

test('a server with no login learns of a token, and its log says so', async ({ onTestFinished }) => {
  const server = await startServer()
  const client = createClient({ url: server.url, token: 'a-token', WebSocket })
  onTestFinished(() => {
    client.close()
    return server.stop()
  })
  await client.session('a').prompt('hello')
  await expect.poll(() => server.output, { timeout: 4000 }).toContain('no login is set up')
})

test('a token function that gives the whole answer of a login route is told so', async () => {
  const sessions = createSessions({
    url: 'http://gateway.invalid',
    fetch: vi.fn(),
    token: async () => ({ token: 'x' }),
  })
  await expect(sessions.list()).rejects.toThrow('must be a string or null, but its type is object')
})

function pay(options) {
  const request = { headers: { 'holdfast-ticket': 't' } }
  const tools = claimed({ pay: { execute: () => 'paid' } }, { request, ...options })
  return tools.pay.execute({}, { toolCallId: 'c' })
}

test('claims take the same URL as a page does', async () => {
  const fetch = vi.fn(async () => Response.json({ granted: true }))
  expect(await pay({ url: 'wss://chat.example.com/gateway/ws', fetch })).toBe('paid')
  expect(fetch.mock.calls[0][0]).toBe('https://chat.example.com/gateway/api/claim')
  expect(() => pay({ url: 'localhost:8080' })).toThrow('is not like')
})

test('a claim that does not reach Holdfast names the option, and not the address', async ({
  onTestFinished,
}) => {
  vi.useFakeTimers()
  onTestFinished(() => vi.useRealTimers())
  const fetch = async () => new Response('Cannot POST', { status: 404 })
  const failure = pay({ url: 'http://app.internal', fetch }).catch((error) => error.message)
  await vi.runAllTimersAsync()
  expect(await failure).toBe('the tool did not run: Holdfast did not answer at the url for its claims')
})
