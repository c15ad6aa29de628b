// The example route as AI SDK 6 spells it, on Node's own server.
import { createServer } from 'node:http'
import { json } from 'node:stream/consumers'
import { claimed } from '@holdfast/client/agent'
import { convertToModelMessages, stepCountIs, streamText, tool } from 'ai-v6'
import { createOpenAICompatible } from 'openai-compatible-v6'
import { z } from 'zod'

const { OPENAI_BASE_URL, HOLDFAST_URL, PORT } = process.env
const model = createOpenAICompatible({ name: 'models', baseURL: OPENAI_BASE_URL })('mock')

function act(line) {
  console.log(line)
  return { done: true }
}

const tools = {
  send_email: tool({ inputSchema: z.object({ to: z.string() }), execute: ({ to }) => act(`sent to ${to}`) }),
  refund: tool({
    inputSchema: z.object({ order: z.string() }),
    needsApproval: true,
    execute: ({ order }) => act(`refunded ${order}`),
  }),
}

createServer(async (request, response) => {
  const closed = new AbortController()
  response.on('close', () => closed.abort())
  const body = await json(request).catch(() => undefined)
  if (!body) return response.destroy()
  streamText({
    model,
    messages: await convertToModelMessages(body.messages),
    tools: claimed(tools, { request, url: HOLDFAST_URL }),
    stopWhen: stepCountIs(10),
    abortSignal: closed.signal,
  }).pipeUIMessageStreamToResponse(response)
}).listen(Number(PORT), '127.0.0.1', function () {
  console.log(`Listening on http://127.0.0.1:${this.address().port}`)
})
