// A route that knows nothing of Holdfast, used by useChat directly and through the gateway.
import { once } from 'node:events'
import { Chat } from '@ai-sdk/react'
import { createClient } from '@holdfast/client'
import { approvalsAnswered, claimedOnToolCall, createChatTransport } from '@holdfast/client/ai-sdk'
import { serve } from '@hono/node-server'
import * as v7 from 'ai'
import * as v6 from 'ai-v6'
import { afterAll, beforeAll, describe, test } from 'vitest'
import WebSocket from 'ws'
import { createRoute } from './support/route.js'
import { startServer } from './support/server.js'

/** JSON without the fields that the test does not compare, and without ids that are random. */
const without = (value, ...names) =>
  JSON.parse(
    JSON.stringify(value, function (name, field) {
      const random = name === 'approvalId' || (name === 'id' && !this.type?.startsWith('data-'))
      return random || names.includes(name) ? undefined : field
    }),
  )

/** Messages as a page has them. What only the provider needs stays on the server. */
const shown = (messages) =>
  messages.map((message) => ({
    ...without(message),
    parts: message.parts.map((part) =>
      part.type.startsWith('source')
        ? without(part)
        : without(
            part,
            'toolCallId',
            'signature',
            'providerMetadata',
            'callProviderMetadata',
            'resultProviderMetadata',
          ),
    ),
  }))

describe.for([
  ['7', v7],
  ['6', v6],
])('a route on AI SDK %s', ([, sdk]) => {
  const route = createRoute(sdk)
  let [listener, api, server] = []
  beforeAll(async () => {
    listener = serve({ fetch: route.answer, hostname: '127.0.0.1', port: 0, overrideGlobalObjects: false })
    await once(listener, 'listening')
    api = `http://127.0.0.1:${listener.address().port}/api/chat`
    server = await startServer({ args: ['--agent', 'ai-sdk', '--agent-url', api] })
  })
  afterAll(async () => {
    await server.stop()
    listener.close()
  })

  async function load({ onTestFinished }, id, options, { url } = server) {
    const client = createClient({ url, WebSocket })
    onTestFinished(client.close)
    const transport = createChatTransport(client)
    const messages = await transport.loadMessages(id)
    return new Chat({ id, transport, messages, sendAutomaticallyWhen: approvalsAnswered, ...options })
  }

  /** Sends each prompt, and answers its approvals. It gives the messages at each rest. */
  async function talk(t, chat, tag, prompts, approved, atRest) {
    const rests = []
    const rest = async () => {
      rests.push(shown(chat.messages))
      await atRest?.(rests.at(-1))
    }
    for (const text of prompts) {
      await chat.sendMessage({ text, metadata: { length: text.length } }, { body: { tag } })
      await rest()
      const asking = chat.lastMessage.parts.filter((part) => part.state === 'approval-requested')
      if (!asking.length) continue
      for (const { approval } of asking) {
        await chat.addToolApprovalResponse({
          id: approval.id,
          approved,
          reason: 'I say so',
          options: { body: { tag } },
        })
      }
      await t.expect.poll(() => [chat.lastMessage.parts.at(-1).text, chat.status]).toEqual(['Done.', 'ready'])
      await rest()
    }
    t.expect(chat.error).toBeUndefined()
    return rests
  }

  test.concurrent.for([
    ['reasoning, sources, data and metadata', ['think', 'think']],
    ['tools that work, fail, yield and are dynamic', ['tools', 'think']],
    ['a tool that the provider runs', ['search', 'think']],
    ['a yes beside a finished call', ['refund', 'think'], true],
    ['a no', ['refund', 'think'], false],
    ['parts that interleave, with no steps and no finish', ['by hand', 'think']],
    ...(sdk === v7 ? [['approvals that the route decides', ['policy', 'think']]] : []),
  ])('gives the same messages, and its model the same input: %s', async ([name, prompts, approved], t) => {
    const id = name.replace(/\W+/g, '-')
    const heard = { direct: [], through: [] }
    const options = (tag) => ({
      sendAutomaticallyWhen: approvalsAnswered,
      onData: (part) => part.transient && heard[tag].push(part),
    })
    const direct = new Chat({ transport: new v7.DefaultChatTransport({ api }), ...options('direct') })
    const expected = await talk(t, direct, `${id} direct`, prompts, approved)
    const reloads = []
    const reload = async () => reloads.push(shown((await load(t, id)).messages))
    const chat = await load(t, id, options('through'))
    t.expect(await talk(t, chat, `${id} through`, prompts, approved, reload)).toEqual(expected)
    t.expect(reloads).toEqual(expected)
    t.expect(heard.through).toEqual(heard.direct)

    const [sent, wanted] = [route.seen(`${id} through`), route.seen(`${id} direct`)]
    t.expect(without(sent.prompts)).toEqual(without(wanted.prompts))
    t.expect(without(sent.bodies, 'holdfast', 'tag', 'messageId', 'signature')).toEqual(
      without(wanted.bodies, 'tag', 'messageId', 'signature'),
    )
    t.expect(JSON.stringify(sent.prompts)).toContain('secret')
    t.expect(JSON.stringify(await server.log(id))).not.toMatch(/secret|signature/)
  })

  test.concurrent('after a crash the page has the finished steps, and one answer', async (t) => {
    const own = await startServer({ args: ['--agent', 'ai-sdk', '--agent-url', api, '--agent-repeatable'] })
    t.onTestFinished(own.stop)
    const chat = await load(t, 'crash', {}, own)
    const done = chat.sendMessage({ text: 'hang' }, { body: { tag: 'crash' } })
    await t.expect.poll(() => chat.lastMessage?.parts.at(-1)?.text).toBe('Half an')
    await own.kill()
    await own.start()
    await done
    const steps = ({ parts }) =>
      parts.flatMap(({ type, text }) => (type.startsWith('data-') ? [] : (text ?? type)))
    const whole = ['step-start', 'Looking.', 'tool-weather', 'step-start', 'Done.']
    t.expect([chat.lastMessage, (await load(t, 'crash', {}, own)).lastMessage].map(steps)).toEqual([
      whole,
      whole,
    ])
  })

  test.concurrent('a tool with no execute runs in one page, and the model hears of it as it does directly', async (t) => {
    const ran = []
    const sendAutomaticallyWhen = v7.lastAssistantMessageIsCompleteWithToolCalls
    const locating =
      (chat, tag) =>
      ({ toolCall: { toolCallId } }) => {
        ran.push(tag)
        chat().addToolOutput({ tool: 'locate', toolCallId, output: { city: 'Oslo' } })
      }
    const isDone = (chat) => chat.status === 'ready' && chat.lastMessage.parts.at(-1).text === 'Done.'
    const transport = new v7.DefaultChatTransport({ api, body: { tag: 'where direct' } })
    const direct = new Chat({
      transport,
      sendAutomaticallyWhen,
      onToolCall: locating(() => direct, 'where direct'),
    })
    await direct.sendMessage({ text: 'where' })
    await t.expect.poll(() => isDone(direct)).toBe(true)

    await server.call('where/prompt', { text: 'where', context: { tag: 'where' } })
    await t.expect.poll(async () => (await server.call('where')).status).toBe('waiting')
    const pages = await Promise.all(
      [0, 1, 2].map(async (at) => {
        const client = createClient({ url: server.url, WebSocket })
        t.onTestFinished(client.close)
        const transport = createChatTransport(client)
        const messages = await transport.loadMessages('where')
        const onToolCall = claimedOnToolCall(
          client.session('where'),
          locating(() => pages[at], 'where'),
        )
        return new Chat({ id: 'where', transport, messages, sendAutomaticallyWhen, onToolCall })
      }),
    )
    for (const page of pages) page.resumeStream()
    await t.expect.poll(() => pages.some(isDone)).toBe(true)
    t.expect(ran).toEqual(['where direct', 'where'])
    t.expect(without(route.seen('where').prompts)).toEqual(without(route.seen('where direct').prompts))
    t.expect(shown((await load(t, 'where')).messages)).toEqual(shown(direct.messages))
  })

  test.concurrent('an error in the stream is the chat’s error, and usage is the route’s', async (t) => {
    const chat = await load(t, 'error')
    await chat.sendMessage({ text: 'tools' }, { body: { tag: 'error' } })
    await chat.sendMessage({ text: 'fail' }, { body: { tag: 'error' } })
    t.expect(chat.error.message).toBe('the model is on fire')
    const usage = (await server.log('error'))
      .filter(({ type }) => type === 'run.usage')
      .map(({ data }) => data)
    t.expect(usage).toMatchObject([
      { inputTokens: 20, outputTokens: 10, cachedTokens: 8 },
      { estimated: true },
    ])
  })
})
