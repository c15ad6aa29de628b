// Chat is the class behind useChat. The hook itself runs in browser/examples.test.js.
import { Chat } from '@ai-sdk/react'
import { createClient, HoldfastError } from '@holdfast/client'
import { approvalsAnswered, createChatTransport } from '@holdfast/client/ai-sdk'
import { lastAssistantMessageIsCompleteWithApprovalResponses } from 'ai'
import { afterAll, beforeAll, describe, test } from 'vitest'
import WebSocket from 'ws'
import { scriptedClient } from './support/fakes.js'
import { numbered } from './support/logs.js'
import { startServer } from './support/server.js'
import { createStorage, fold, textsOf, tokensOf, upTo } from './support/views.js'

let shared
let chats = 0
beforeAll(async () => {
  shared = await startServer()
})
afterAll(() => shared.stop())

const partsOf = (message) => message?.parts.filter((part) => part.type !== 'step-start') ?? []
const textOf = (message) =>
  partsOf(message)
    .map((part) => (part.type === 'text' ? part.text : ''))
    .join('')
const outline = (chat) =>
  chat.messages.map((message) => [
    message.id,
    partsOf(message).map((p) => [p.type, p.text, p.state ?? 'done']),
  ])

function setUp({ onTestFinished }, server = shared) {
  const id = `chat${chats++}`
  /** What a page does when it loads. */
  async function load(options) {
    const client = createClient({ url: server.url, WebSocket })
    onTestFinished(client.close)
    const transport = createChatTransport(client)
    const messages = await transport.loadMessages(id)
    return {
      client,
      transport,
      chat: new Chat({ id, transport, messages, sendAutomaticallyWhen: approvalsAnswered, ...options }),
    }
  }
  return { id, load, view: async () => fold(await server.log(id)) }
}

describe.concurrent('the transport', () => {
  test('streams text, reasoning, tools and data, and a reload gives the same messages', async (t) => {
    const { load } = setUp(t)
    const { chat } = await load({ onToolCall: () => t.expect.unreachable('the page must not run tools') })
    await chat.sendMessage({ text: 'hello' })
    await chat.sendMessage({ text: '/plan' })
    t.expect(chat.status).toBe('ready')
    t.expect(partsOf(chat.messages[1])).toMatchObject([
      { type: 'text', state: 'done' },
      { type: 'tool-read_file', state: 'output-available', input: { path: 'notes.md' } },
    ])
    t.expect(partsOf(chat.messages[3])).toMatchObject([
      { type: 'data-plan', data: { steps: [{ status: 'completed' }, { status: 'completed' }] } },
      { type: 'data-subagent', data: { status: 'completed' } },
      { type: 'data-progress' },
      { type: 'reasoning', state: 'done' },
      { type: 'text' },
    ])
    const again = (await load()).chat
    await again.resumeStream()
    t.expect(outline(again)).toEqual(outline(chat))
  })

  test('stop() only detaches, and a run that ends between loading and resuming is still completed', async (t) => {
    const { load, view } = setUp(t)
    const { chat } = await load()
    chat.sendMessage({ text: '/stream 150 50' })
    await t.expect.poll(() => textOf(chat.messages[1])).not.toBe('')
    await chat.stop()
    const again = (await load()).chat
    await t.expect.poll(async () => (await view()).run.status).toBe('completed')
    await again.resumeStream()
    t.expect([again.messages.length, tokensOf(textOf(again.lastMessage))]).toEqual([2, upTo(150)])
  })

  test.for([
    [true, 'output-available', approvalsAnswered],
    [false, 'output-denied', lastAssistantMessageIsCompleteWithApprovalResponses],
  ])(
    'an answer of %s, given after a reload, continues the message',
    async ([approved, state, sendAutomaticallyWhen], t) => {
      const { load } = setUp(t)
      await (await load()).chat.sendMessage({ text: '/approve' })
      const { chat } = await load({ sendAutomaticallyWhen })
      await chat.addToolApprovalResponse({ id: partsOf(chat.lastMessage)[1].approval.id, approved })
      await t.expect.poll(() => [partsOf(chat.lastMessage).length, chat.status]).toEqual([3, 'ready'])
      t.expect(partsOf(chat.lastMessage)[1].state).toBe(state)
      t.expect(outline((await load()).chat)).toEqual(outline(chat))
    },
  )

  test('a prompt that is still on its way at a load is shown, and so is its reply', async ({ expect }) => {
    const { client, feed } = scriptedClient({ resume: (sink) => sink.receive({ type: 'ack', head: -1 }) })
    client.session('s').prompt('hello', { runId: 'r' })
    const transport = createChatTransport(client)
    const chat = new Chat({ id: 's', transport, messages: await transport.loadMessages('s') })
    const resumed = chat.resumeStream()
    await expect.poll(() => chat.status).not.toBe('ready')
    feed(
      numbered([
        ['run.started', { runId: 'r' }],
        ['message.assistant.started', { runId: 'r', messageId: 'm' }],
        ['message.assistant.delta', { messageId: 'm', text: 'hi' }],
        ['run.completed', { runId: 'r' }],
      ]),
    )
    await resumed
    expect(chat.messages.map(textOf)).toEqual(['hello', 'hi'])
  })

  test('the refusal of another page’s prompt ends the stream of no other run', async ({ expect }) => {
    const storage = createStorage()
    scriptedClient({ storage }).client.session('s').prompt('left behind')
    const log = numbered([
      ['run.started', { runId: 'r' }],
      ['message.assistant.started', { runId: 'r', messageId: 'm' }],
      ['message.assistant.delta', { messageId: 'm', text: 'hi' }],
      ['run.completed', { runId: 'r' }],
    ])
    const { client, feed } = scriptedClient({
      storage,
      send: () => Promise.reject(new HoldfastError('refused', 'Used up.')),
      resume(sink) {
        sink.receive({ type: 'ack', head: 1 })
        feed(log.slice(0, 2))
      },
    })
    const session = client.session('s')
    session.subscribe(() => {})
    await expect.poll(() => session.getSnapshot().error?.code).toBe('refused')
    const chat = new Chat({ id: 's', transport: createChatTransport(client) })
    const resumed = chat.resumeStream()
    await expect.poll(() => chat.status).not.toBe('ready')
    feed(log)
    await resumed
    expect([chat.error, chat.messages.map(textOf)]).toEqual([undefined, ['hi']])
  })

  test('a send that has no message leaves the session', async ({ expect }) => {
    const { client, calls } = scriptedClient()
    await expect(createChatTransport(client).sendMessages({ chatId: 's', messages: [] })).rejects.toThrow()
    await expect.poll(() => calls).toEqual(['resume', 'detach'])
  })

  test('a run that was unfinished at an earlier load is not replayed after a later one', async (t) => {
    const { id, load } = setUp(t)
    const { chat, transport, client } = await load()
    await chat.sendMessage({ text: '/approve' })
    await transport.loadMessages(id)
    const session = client.session(id)
    t.onTestFinished(session.subscribe(() => {}))
    await transport.cancel(id)
    await t.expect.poll(() => session.getSnapshot().run.status).toBe('cancelled')
    await transport.loadMessages(id)
    t.expect(await transport.reconnectToStream({ chatId: id })).toBe(null)
  })

  test('a new message does not wait behind an approval that the user passed', async (t) => {
    const { chat } = await setUp(t).load()
    await chat.sendMessage({ text: '/approve' })
    await chat.sendMessage({ text: '/stream 2 0' })
    t.expect(tokensOf(textOf(chat.lastMessage))).toEqual([0, 1])
  })

  test('regenerate and edit replace their run, also after a reload', async (t) => {
    const { load, view } = setUp(t)
    const first = (await load()).chat
    for (const text of ['/stream 1 0', '/stream 2 0']) await first.sendMessage({ text })
    await first.regenerate()
    const { chat } = await load()
    t.expect(outline(chat)).toEqual(outline(first))
    await chat.regenerate()
    t.expect(textsOf(await view())).toEqual(['/stream 1 0', '/stream 2 0'])
    await chat.sendMessage({ text: '/stream 3 0', messageId: chat.messages[0].id })
    t.expect(textsOf(await view())).toEqual(['/stream 3 0'])
    t.expect(outline((await load()).chat)).toEqual(outline(chat))
  })

  test.for([
    ['has gone on', (chat) => chat.sendMessage({ text: '/stream 3 0' })],
    ['has regenerated that reply', (chat) => chat.regenerate()],
    [
      'has edited an earlier message',
      (chat) => chat.sendMessage({ text: '/stream 3 0', messageId: chat.messages[0].id }),
    ],
  ])('regenerate erases nothing if another tab %s', async ([, act], t) => {
    const { id, load, view } = setUp(t)
    const { chat, transport } = await load()
    for (const text of ['/stream 1 0', '/stream 2 0']) await chat.sendMessage({ text })
    await act((await load()).chat)
    const before = await view()
    await chat.regenerate()
    t.expect([chat.error?.code, await view()]).toEqual(['conflict', before])
    chat.messages = await transport.loadMessages(id)
    await chat.regenerate()
    t.expect([chat.status, textsOf(await view())]).toEqual(['ready', textsOf(before)])
  })

  test('an edit does not erase another tab’s run that lies between two of its own', async (t) => {
    const { load, view } = setUp(t)
    const { chat } = await load()
    await chat.sendMessage({ text: '/stream 1 0' })
    await (await load()).chat.sendMessage({ text: '/stream 2 0' })
    await chat.sendMessage({ text: '/stream 3 0' })
    await chat.sendMessage({ text: 'edited', messageId: chat.messages[0].id })
    t.expect([chat.error?.code, textsOf(await view()).length]).toEqual(['conflict', 3])
  })

  test('a failed run, and a file on plain HTTP, are the chat’s error', async (t) => {
    const { chat } = await setUp(t).load()
    await chat.sendMessage({ text: '/fail' })
    t.expect([chat.status, chat.error.message]).toEqual(['error', 'the demo failed, as /fail asked'])
    await chat.sendMessage({
      text: 'x',
      files: [{ type: 'file', mediaType: 'text/plain', url: 'http://a.example/' }],
    })
    t.expect(chat.error.message).toMatch(/must be an https URL/)
  })

  test.for([
    ['/stream 100 50', (text) => tokensOf(text).join() === upTo(100).join()],
    ['hello', (text) => text.split('Let me read').length === 2],
  ])('after a crash in "%s" the retry takes the place of what was shown', async ([text, isWhole], t) => {
    const server = await startServer()
    t.onTestFinished(server.stop)
    const { load } = setUp(t, server)
    const { chat } = await load()
    const done = chat.sendMessage({ text })
    await t.expect.poll(() => partsOf(chat.messages[1]).length).toBe(text === 'hello' ? 2 : 1)
    await server.kill()
    await server.start()
    await done
    t.expect(textOf(chat.lastMessage)).toSatisfy(isWhole)
    t.expect(outline(chat)).toEqual(outline((await load()).chat))
  })

  test.for([
    ['content_filter', 'content-filter', /declined/],
    ['length', 'length', /cut off/],
  ])('a wait, and then the finish reason %s, reach the page', async ([finishReason, heard, words], t) => {
    const log = numbered([
      ['run.started', { runId: 'r' }],
      ['run.retrying', { runId: 'r', attempt: 2, code: 'upstream_rate_limited', retryAt: 9 }],
      ['run.completed', { runId: 'r', finishReason }],
    ])
    const { client, feed } = scriptedClient({
      resume(sink) {
        sink.receive({ type: 'ack', head: 1 })
        feed(log.slice(0, 2))
      },
    })
    const transport = createChatTransport(client)
    const [waits, finishes] = [[], []]
    const chat = new Chat({
      id: 's',
      transport,
      onData: ({ type, data }) => type === 'data-retrying' && waits.push(data),
      onFinish: (end) => finishes.push(end.finishReason),
    })
    const resumed = chat.resumeStream()
    await t.expect.poll(() => waits).toHaveLength(1)
    feed(log)
    await resumed
    t.expect(waits).toMatchObject([
      { attempt: 2, retryAt: 9, text: t.expect.stringMatching(/too many/) },
      null,
    ])
    t.expect(finishes).toEqual([heard])
    t.expect(chat.lastMessage.parts).toMatchObject([
      { type: 'data-notice', data: { finishReason, text: t.expect.stringMatching(words) } },
    ])
    t.expect(await transport.loadMessages('s')).toEqual(chat.messages)
  })

  test('parallel calls, and a question with no call, are answered together', async ({ expect }) => {
    const call = (callId) => ['tool.call', { runId: 'r', callId, name: 't', args: {} }]
    const log = numbered([
      ['run.started', { runId: 'r' }],
      call('free'),
      call('asks'),
      ['approval.requested', { runId: 'r', approvalId: 'a', callId: 'asks' }],
      ['approval.requested', { runId: 'r', approvalId: 'b', prompt: 'Size?', schema: {} }],
      ['approval.resolved', { approvalId: 'a', outcome: 'denied' }],
      ['approval.resolved', { approvalId: 'b', outcome: 'approved', value: 3 }],
      ['tool.result', { callId: 'asks', status: 'denied' }],
      ['tool.result', { callId: 'free', status: 'unknown' }],
      ['run.completed', { runId: 'r' }],
    ])
    const sent = []
    const { client, feed } = scriptedClient({
      resume(sink) {
        sink.receive({ type: 'ack', head: 4 })
        feed(log.slice(0, 5))
      },
      async send(command) {
        if (sent.push(command) === 2) feed(log)
        return {}
      },
    })
    const chat = new Chat({
      id: 's',
      transport: createChatTransport(client),
      sendAutomaticallyWhen: approvalsAnswered,
    })
    await chat.resumeStream()
    await chat.addToolApprovalResponse({ id: 'a', approved: false })
    await chat.addToolApprovalResponse({ id: 'b', approved: true, options: { body: { values: { b: 3 } } } })
    await expect
      .poll(() => partsOf(chat.lastMessage))
      .toMatchObject([
        { state: 'output-error' },
        { state: 'output-denied' },
        { type: 'tool-approval', output: 3 },
      ])
    expect(sent).toMatchObject([
      { approvalId: 'a', approved: false },
      { approvalId: 'b', value: 3 },
    ])
  })
})
