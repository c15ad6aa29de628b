import { Chat } from '@ai-sdk/react'
import { createClient, createSessions, socketLink } from '@holdfast/client'
import { claimedOnToolCall, createChatTransport } from '@holdfast/client/ai-sdk'
import { sseLink } from '@holdfast/client/sse'
import { answerCall, registerTools } from '@holdfast/client/tools'
import { lastAssistantMessageIsCompleteWithToolCalls } from 'ai'
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest'
import { WebSocket } from 'ws'
import { sign, startServer, withLogin } from './support/server.js'

let server
beforeAll(async () => {
  server = await startServer({ env: withLogin })
})
afterAll(() => server?.stop())

const tokenOf = (user) => sign(user, { holdfast: { space: 'team' } })

function open(sessionId, { user = 'alice', ...options } = {}) {
  const client = createClient({ url: server.url, token: tokenOf(user), WebSocket, ...options })
  const session = client.session(sessionId)
  session.subscribe(() => {})
  onTestFinished(client.close)
  return session
}

const callsOf = (session) => session.getSnapshot().nodes.filter((node) => node.kind === 'tool-call')
const statusOf = (session) => () => session.getSnapshot().run?.status

test.each([
  ['socket', socketLink],
  ['sse', sseLink],
])('over %s, a call waits for a page of its user, and runs in one of them', async (name, link) => {
  const ran = []
  const tools = (page) => ({
    locate: { run: () => ran.push(page) && { city: 'Oslo' } },
    silent: { run() {} },
    broken: { run: () => Promise.reject(new Error('no camera')) },
    odd: { run: () => 1n },
    large: { run: () => 'x'.repeat(2 << 20) },
  })
  const bobs = open(name, { link, user: 'bob' })
  const { declared } = registerTools(bobs, tools('bob'))
  const first = open(name, { link })
  await first.prompt('/browser', { tools: declared })
  await expect.poll(() => callsOf(bobs).length).toBe(5)
  await server.kill()
  await server.start()
  for (const page of [first, open(name, { link }), open(name, { link })]) registerTools(page, tools('alice'))
  await expect.poll(statusOf(first)).toBe('completed')
  expect(ran).toEqual(['alice'])
  expect(callsOf(first).map(({ status, output }) => [status, output])).toEqual([
    ['completed', { city: 'Oslo' }],
    ['completed', null],
    ['failed', 'no camera'],
    ['failed', expect.stringMatching(/could not be sent.*BigInt/)],
    ['failed', expect.stringMatching(/could not be sent.*limit/)],
  ])
})

test('a result outlasts a killed server, and nothing of its claim is stored', async () => {
  const stored = []
  const storage = {
    length: 0,
    key() {},
    getItem() {},
    setItem: (_, value) => stored.push(value),
    removeItem() {},
  }
  const [session, other] = [open('killed', { storage }), open('killed')]
  let runs = 0
  async function run() {
    runs++
    await expect(answerCall(other, callsOf(session)[0].callId, { output: 'mine' })).rejects.toThrow(
      'another claim',
    )
    await server.kill()
    server.start()
    return 'kept'
  }
  await other.ready()
  const { declared, stop } = registerTools(session, {
    slow: {
      run: () =>
        expect
          .poll(() => callsOf(other).length)
          .toBe(1)
          .then(run),
    },
  })
  await session.prompt('/browser', { tools: declared })
  await expect.poll(() => runs).toBe(1)
  // As when a component is mounted again.
  stop()
  registerTools(session, { slow: { run } })
  await expect.poll(statusOf(session)).toBe('completed')
  expect([runs, callsOf(session)[0].output]).toEqual([1, 'kept'])
  expect(stored.join()).toContain('/browser')
  expect(stored.join()).not.toContain('claimId')
})

test('a cancel aborts the tool’s signal', async () => {
  const session = open('cancelled')
  let signal
  const run = (_, call) => {
    signal = call.signal
    return new Promise(() => {})
  }
  await session.prompt('/browser', { tools: registerTools(session, { hang: { run } }).declared })
  await expect.poll(() => signal?.aborted).toBe(false)
  await session.cancel()
  await expect.poll(() => signal.aborted).toBe(true)
  expect(await answerCall(session, callsOf(session)[0].callId, { output: 1 })).toBe('cancelled')
})

test('useChat runs a declared tool, and leaves a manual one to the user', async () => {
  const client = createClient({ url: server.url, token: tokenOf('alice'), WebSocket })
  onTestFinished(client.close)
  const heard = []
  function onToolCall({ toolCall: { toolName, toolCallId } }) {
    heard.push(toolName)
    chat.addToolOutput({ tool: toolName, toolCallId, state: 'output-error', errorText: 'no signal' })
  }
  const chat = new Chat({
    id: 'chat',
    transport: createChatTransport(client, { tools: [{ name: 'locate' }, { name: 'confirm' }] }),
    sendAutomaticallyWhen: lastAssistantMessageIsCompleteWithToolCalls,
    onToolCall: claimedOnToolCall(client.session('chat'), onToolCall, { manualTools: ['confirm'] }),
  })
  await chat.sendMessage({ text: '/browser' })
  await expect.poll(() => [heard, chat.lastMessage.parts.at(-1).type]).toEqual([['locate'], 'tool-confirm'])
  await chat.addToolOutput({
    tool: 'confirm',
    toolCallId: chat.lastMessage.parts.at(-1).toolCallId,
    output: true,
  })
  await expect
    .poll(() => chat.lastMessage.parts.at(-1).text)
    .toBe('The call of locate is failed: "no signal"\nThe call of confirm is completed: true\n')
  expect([heard, chat.error]).toEqual([['locate'], undefined])
})

test('each version that edits replaced is marked, and opens as a fork', async () => {
  const session = open('edited')
  const sessions = createSessions({ url: server.url, token: tokenOf('alice') })
  for (const [runId, replaces] of [['a'], ['b'], ['c'], ['b2', 'b'], ['b3', 'b2']]) {
    await session.prompt('/stream 1 0', { runId, replaces })
    await expect.poll(() => session.getSnapshot().run).toMatchObject({ runId, status: 'completed' })
  }
  const promptsOf = ({ nodes }) => nodes.filter((node) => node.kind === 'message.user')
  const [first, edited] = promptsOf(session.getSnapshot())
  expect(first.replaced).toBeUndefined()
  const versions = []
  for (const at of [...edited.replaced.map((before) => ({ before })), { runId: 'a' }, {}]) {
    const { sessionId } = await sessions.fork('edited', at)
    versions.push(promptsOf(await open(sessionId).ready()).map((node) => node.runId))
  }
  expect(versions).toEqual([['a', 'b', 'c'], ['a', 'b2'], ['a'], ['a', 'b3']])
})
