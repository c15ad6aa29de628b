// An ordinary chat route on either version of the AI SDK, with a model that follows a script.
import { z } from 'zod'

const signed = (what) => ({ providerMetadata: { mock: { secret: what } } })
const say = (field, id, text, end) => [
  { type: `${field}-start`, id },
  ...text.split(/(?<= )/).map((delta) => ({ type: `${field}-delta`, id, delta })),
  { type: `${field}-end`, id, ...end },
]
const call = (toolName, input, more) => ({
  type: 'tool-call',
  toolCallId: `call_${toolName}`,
  toolName,
  input: JSON.stringify(input),
  ...more,
})
const source = { type: 'source', sourceType: 'url', id: 's1', url: 'https://example.com/a', title: 'A' }

/** The first step of the reply to each prompt. A second one says "Done." */
const scripts = {
  think: [
    ...say('reasoning', 'r1', 'Let me see. ', signed('r1')),
    ...say('reasoning', 'r2', '', signed('redacted')),
    ...say('text', 't1', 'Grüße, 世界 😀 ', signed('t1')),
    { ...source, providerMetadata: { mock: { quote: 'cited' } } },
    ...say('text', 't2', 'and more.'),
    {
      type: 'source',
      sourceType: 'document',
      id: 's2',
      mediaType: 'application/pdf',
      title: 'B',
      filename: 'b.pdf',
    },
  ],
  tools: [
    { type: 'text-start', id: 't' },
    { type: 'text-delta', id: 't', delta: 'Looking.' },
    { type: 'tool-input-start', id: 'call_weather', toolName: 'weather' },
    { type: 'tool-input-delta', id: 'call_weather', delta: '{"city":"Oslo"}' },
    { type: 'tool-input-end', id: 'call_weather' },
    call('weather', { city: 'Oslo' }, signed('call')),
    call('broken', {}),
    call('count', {}),
    call('plugin', { any: [1] }),
    call('missing', {}),
    { type: 'text-end', id: 't', ...signed('late') },
  ],
  search: [
    ...say('text', 't1', 'Searching.'),
    call('web', { query: 'x' }, { providerExecuted: true, dynamic: true }),
    {
      type: 'tool-result',
      toolCallId: 'call_web',
      toolName: 'web',
      result: [{ hit: 1 }],
      dynamic: true,
      ...signed('hits'),
    },
    ...say('text', 't2', 'Found it.', signed('t2')),
  ],
  refund: [call('weather', { city: 'Rome' }, signed('call')), call('refund', { order: 7 })],
  policy: [call('weather', { city: 'Bern' }, signed('call')), call('allowed', {}), call('banned', {})],
  hang: [...say('text', 't', 'Looking.'), call('weather', { city: 'Oslo' })],
  where: [call('locate', {})],
  fail: [...say('text', 't', 'Well '), { type: 'error', error: new Error('the model is on fire') }],
}

const byHand = [
  { type: 'text-start', id: 'a' },
  { type: 'text-start', id: 'b' },
  { type: 'text-delta', id: 'a', delta: 'one ' },
  { type: 'text-delta', id: 'b', delta: 'eins ' },
  { type: 'text-delta', id: 'a', delta: 'two' },
  { type: 'text-end', id: 'a', ...signed('a') },
  { type: 'text-delta', id: 'b', delta: 'zwei' },
  { type: 'text-end', id: 'b' },
]

function createModel(prompts) {
  return {
    specificationVersion: 'v3',
    provider: 'mock',
    modelId: 'mock',
    supportedUrls: {},
    async doStream({ prompt }) {
      prompts.push(prompt)
      const last = prompt.at(-1)
      const parts = last.role === 'user' ? scripts[last.content[0].text] : say('text', 't', 'Done.')
      // The first reply to this prompt stops in its last step, until the gateway is killed.
      if (prompt[0].content[0].text === 'hang' && prompts.length === 2) {
        const half = [...say('reasoning', 'r', 'Hm.'), source, ...say('text', 't', 'Half an').slice(0, -1)]
        return { stream: new ReadableStream({ start: (stream) => half.map((part) => stream.enqueue(part)) }) }
      }
      const calls = parts.some((part) => part.type === 'tool-call' && !part.providerExecuted)
      const usage = { inputTokens: { total: 10, cacheRead: 4 }, outputTokens: { total: 5 } }
      const finish = { type: 'finish', finishReason: { unified: calls ? 'tool-calls' : 'stop' }, usage }
      return { stream: ReadableStream.from(parts.at(-1).type === 'error' ? parts : [...parts, finish]) }
    },
  }
}

/** `seen` gives the bodies and the model's prompts of the requests that had a `tag`. */
export function createRoute(sdk) {
  globalThis.AI_SDK_LOG_WARNINGS = false
  const byTag = new Map()
  const seen = (tag) => byTag.get(tag) ?? byTag.set(tag, { bodies: [], prompts: [] }).get(tag)
  const tool = (execute, more) => sdk.tool({ inputSchema: z.looseObject({}), execute, ...more })
  const tools = {
    weather: tool(({ city }) => ({ city, degrees: [3, null] }), { title: 'Weather' }),
    broken: tool(() => Promise.reject(new Error('no luck'))),
    count: tool(async function* () {
      yield 1
      yield 2
    }),
    plugin: sdk.dynamicTool({ inputSchema: z.looseObject({}), execute: () => 'text' }),
    refund: tool(() => 'refunded', { needsApproval: true }),
    locate: tool(),
    allowed: tool(() => true),
    banned: tool(() => true),
  }

  async function answer(request) {
    const body = await request.json()
    seen(body.tag).bodies.push(body)
    const messages = await sdk.validateUIMessages({ messages: body.messages })
    const onError = (error) => error.message ?? error
    async function execute({ writer }) {
      writer.write({ type: 'start' })
      writer.write({ type: 'data-status', id: 'status', data: 'working' })
      writer.write({ type: 'data-toast', data: { posts: seen(body.tag).bodies.length }, transient: true })
      if (messages.at(-1).parts[0].text === 'by hand')
        return byHand.forEach((chunk) => void writer.write(chunk))
      writer.write({ type: 'data-note', data: [1] })
      const result = sdk.streamText({
        model: createModel(seen(body.tag).prompts),
        messages: await sdk.convertToModelMessages(messages),
        tools,
        toolApproval: { allowed: 'approved', banned: { type: 'denied', reason: 'policy' } },
        experimental_toolApprovalSecret: 'the key that signs approvals',
        stopWhen: sdk.stepCountIs(5),
        onError() {},
      })
      const messageMetadata = ({ part }) =>
        ({ start: { about: { began: 1 } }, finish: { about: { ended: 2 }, usage: part.totalUsage } })[
          part.type
        ]
      for await (const chunk of result.toUIMessageStream({ sendSources: true, messageMetadata, onError })) {
        writer.write(chunk)
      }
      writer.write({ type: 'data-status', id: 'status', data: 'idle' })
    }
    return sdk.createUIMessageStreamResponse({
      stream: sdk.createUIMessageStream({ execute, onError, originalMessages: messages }),
    })
  }
  return { answer, seen }
}
