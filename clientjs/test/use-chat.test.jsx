// @vitest-environment happy-dom
import { useChat } from '@holdfast/client/ai-sdk/react'
import { renderToString } from 'react-dom/server'
import { afterAll, beforeAll, describe, test } from 'vitest'
import { scriptedClient } from './support/fakes.js'
import { numbered } from './support/logs.js'
import { startProxy } from './support/proxy.js'
import { startServer } from './support/server.js'
import { asking, openChat, partsOf, promptsOf, textOf } from './support/tabs.jsx'
import { createStorage, fold } from './support/views.js'

let server
let chats = 0
beforeAll(async () => {
  server = await startServer({ args: ['--allow-origin', location.origin] })
})
afterAll(() => server.stop())

async function setUp({ onTestFinished, expect }) {
  const id = `chat${chats++}`
  const net = await startProxy(server)
  onTestFinished(net.close)
  function open(options, { url = net.url, storage } = {}) {
    const tab = openChat({ url, storage }, { id, ...options })
    onTestFinished(tab.close)
    tab.sees = (read) => expect.poll(() => read(tab.now))
    /** Waits until it has these prompts, and nothing more is to come. */
    tab.rests = (...prompts) =>
      tab.sees((chat) => [promptsOf(chat), chat.status, chat.waiting.size]).toEqual([prompts, 'ready', 0])
    return tab
  }
  return { id, net, open }
}

const say = (tab, text, more) => tab.now.sendMessage({ text, ...more })
const last = (chat) => chat.messages.at(-1)
const notices = (chat) =>
  partsOf(chat).flatMap(({ type, data }) => (type === 'data-notice' ? data.status : []))

function Outline(options) {
  const { messages } = useChat(options)
  return `${messages.map(textOf)} ${new Set(messages.map(({ id }) => id)).size}`
}

describe.concurrent('useChat', () => {
  test('Approve works with a prompt queued behind it, also after a reload', async (t) => {
    const { open } = await setUp(t)
    const first = open()
    await Promise.all([say(first, '/approve'), say(first, '/stream 2 0')])
    const tab = open()
    await tab.sees(asking).toHaveLength(1)
    t.expect([...tab.now.waiting.values()]).toMatchObject([{ text: '/stream 2 0', state: 'queued' }])
    await tab.now.addToolApprovalResponse({ id: asking(tab.now)[0].approval.id, approved: true })
    await tab.rests('/approve', '/stream 2 0')
    t.expect(textOf(tab.now.messages[1])).toContain('I wrote the file.')
    await first.sees((chat) => chat.messages).toEqual(tab.now.messages)
  })

  test('authors names who wrote a message in, and no agent', async (t) => {
    const { id, open } = await setUp(t)
    const messages = [
      { role: 'user', text: 'Help', by: 'ann' },
      { role: 'assistant', text: 'Here', by: 'sam' },
    ]
    await server.call(`${id}/messages`, { runId: 'w', messages })
    const tab = open()
    await say(tab, '/stream 1 0', { metadata: { by: 'sam' } })
    await tab.rests('Help', '/stream 1 0')
    const [ann, sam, own, agent] = tab.now.messages.map((message) => tab.now.authors.get(message.id))
    t.expect([ann, sam, own === 'sam', agent]).toEqual(['ann', 'sam', false, undefined])
  })

  test('the latest body is each prompt’s context, under that of its request', async (t) => {
    const { net, open } = await setUp(t)
    net.setOffline(true)
    const tab = open({ body: { page: 'old' } })
    tab.show({ body: { page: 'home', tone: 'dry' } })
    say(tab, 'one')
    tab.now.sendMessage({ text: 'two' }, { body: { tone: 'warm' } })
    await tab
      .sees(({ snapshot }) => snapshot.pending.map(({ context }) => context))
      .toEqual([
        { page: 'home', tone: 'dry' },
        { page: 'home', tone: 'warm' },
      ])
  })

  test('Stop ends the answer that is shown, and withdraw a tab’s own prompt', async (t) => {
    const { open } = await setUp(t)
    const [one, two] = [open(), open()]
    await say(one, '/stream 100000 20')
    await Promise.all([say(two, 'mine'), say(two, '/stream 1 0')])
    await two.sees((chat) => [chat.status, chat.waiting.size]).toEqual(['streaming', 2])
    await two.now.withdraw(two.now.messages[2].id)
    await Promise.all([two.now.stop(), two.now.stop()])
    for (const tab of [one, two]) await tab.rests('/stream 100000 20', '/stream 1 0')
    t.expect([notices(one.now), one.now.messages]).toEqual([['cancelled'], two.now.messages])
  })

  test('with the server down it draws at once, and a prompt survives a reload', async (t) => {
    const { open, net } = await setUp(t)
    const storage = createStorage()
    net.setOffline(true)
    const first = open({}, { storage })
    say(first, '/stream 1 0')
    first.close()
    const tab = open({}, { storage })
    t.expect([promptsOf(tab.first), tab.first.status]).toEqual([['/stream 1 0'], 'submitted'])
    await tab.sees((chat) => [chat.snapshot.connection, chat.error]).toEqual(['reconnecting', undefined])
    net.setOffline(false)
    await tab.rests('/stream 1 0')
  })

  test('an answer that is given offline shows at once', async (t) => {
    const { open, net } = await setUp(t)
    const tab = open()
    await say(tab, '/approve')
    await tab.sees(asking).toHaveLength(1)
    net.setOffline(true)
    tab.now.addToolApprovalResponse({ id: asking(tab.now)[0].approval.id, approved: true })
    await tab.sees((chat) => last(chat).parts.at(-1).state).toBe('approval-responded')
    net.setOffline(false)
    await tab.sees((chat) => textOf(last(chat))).toContain('I wrote the file.')
  })

  test('a reload shows endings, metadata and older turns, and a passed approval is closed', async (t) => {
    const { open } = await setUp(t)
    const first = open()
    await say(first, '/approve', { metadata: { from: 'the toolbar' } })
    await first.sees(asking).toHaveLength(1)
    await say(first, '/fail')
    await first.sees((chat) => chat.status).toBe('error')
    const tab = open({ window: 1 })
    await tab.sees((chat) => [chat.status, chat.error?.code]).toEqual(['error', 'demo_failure'])
    t.expect([promptsOf(tab.now), tab.now.snapshot.hasMore]).toEqual([['/fail'], true])
    await tab.now.loadOlder()
    tab.now.clearError()
    await tab.rests('/approve', '/fail')
    t.expect([notices(tab.now), asking(tab.now)]).toEqual([['cancelled', 'failed'], []])
    t.expect(tab.now.messages[0].metadata).toEqual({ from: 'the toolbar' })
  })

  test('an edit shows at once, and is handed back if it would erase an unseen run', async (t) => {
    const { open, net } = await setUp(t)
    const refused = []
    const tab = open({ onRefused: (message, error) => refused.push([textOf(message), error.code]) })
    await Promise.all([say(tab, '/stream 1 0'), say(tab, '/stream 2 0')])
    await tab.rests('/stream 1 0', '/stream 2 0')
    const before = last(tab.now).id
    await tab.now.regenerate()
    await tab.sees((chat) => last(chat).role === 'assistant' && last(chat).id !== before).toBe(true)
    await tab.rests('/stream 1 0', '/stream 2 0')

    net.setOffline(true)
    await say(open({}, { url: server.url }), '/stream 3 0')
    const messageId = tab.now.messages[0].id
    say(tab, 'stale', { messageId })
    await tab.sees((chat) => chat.messages.map(textOf)).toEqual(['stale'])
    net.setOffline(false)
    await tab.sees((chat) => [promptsOf(chat).length, chat.status]).toEqual([3, 'error'])
    t.expect(refused).toEqual([['stale', 'conflict']])
    await say(tab, '/stream 4 0', { messageId })
    await tab.rests('/stream 4 0')
    t.expect(tab.now.messages[0].id).toBe(messageId)
  })

  test('callbacks hear of each new run once, and a finished message keeps its identity', async (t) => {
    const { open } = await setUp(t)
    const other = open()
    await say(other, '/stream 1 0')
    await other.rests('/stream 1 0')
    const [heard, data] = [[], new Set()]
    const tab = open({
      onData: ({ type }) => data.add(type),
      onError: ({ code }) => heard.push(code),
      onFinish: ({ finishReason, isError }) => heard.push(isError || finishReason),
    })
    await tab.rests('/stream 1 0')
    const [, reply] = tab.now.messages
    await Promise.all([say(other, '/plan'), say(other, '/fail')])
    await t.expect.poll(() => heard).toEqual(['stop', 'demo_failure', true])
    t.expect([...data]).toEqual(['data-plan', 'data-subagent', 'data-progress', 'data-notice'])
    t.expect(tab.now.messages[1]).toBe(reply)
  })

  test('a server render draws a saved snapshot, with written-in messages in their order', ({ expect }) => {
    const user = (text) => ['message.user', { runId: 'r', messageId: text, text }]
    const reply = (text) => [
      ['message.assistant.started', { runId: 'r', messageId: text }],
      ['message.assistant.delta', { messageId: text, text }],
    ]
    const log = [['run.started', { runId: 'r' }], user('a'), ...reply('b'), user('c'), ...reply('d')]
    const { client, calls } = scriptedClient()
    const page = <Outline client={client} id="s" snapshot={fold(numbered(log))} />
    expect([renderToString(page), calls]).toEqual(['a,b,c,d 4', []])
  })
})
