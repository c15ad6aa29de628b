// A chat route that survives a crash. In Next.js it is app/api/chat/route.ts.
/// <reference types="node" />
import { createHash, timingSafeEqual } from 'node:crypto'
import { env } from 'node:process'
import { createOpenAICompatible } from '@ai-sdk/openai-compatible'
import { claimed } from '@holdfast/client/agent'
import {
  convertToModelMessages,
  createUIMessageStreamResponse,
  isStepCount,
  streamText,
  tool,
  toUIMessageStream,
  type UIMessage,
} from 'ai'
import { z } from 'zod'

const provider = createOpenAICompatible({
  name: 'models',
  baseURL: env.OPENAI_BASE_URL ?? 'http://127.0.0.1:11434/v1',
  apiKey: env.OPENAI_API_KEY,
  includeUsage: true,
})

const tools = {
  send_email: tool({
    description: 'Sends the customer a receipt.',
    inputSchema: z.object({ to: z.string() }),
    execute: async ({ to }) => {
      console.log(`sent to ${to}`)
      return { sent: true }
    },
  }),
  refund: tool({
    description: 'Refunds an order.',
    inputSchema: z.object({ order: z.string() }),
    execute: async ({ order }) => {
      console.log(`refunded ${order}`)
      return { refunded: true }
    },
  }),
}

/** The user that Holdfast verified. The key proves that the request is Holdfast's. */
function userOf({ headers }: Request): string | undefined {
  const hash = (text: string) => createHash('sha256').update(text).digest()
  const key = env.HOLDFAST_AGENT_KEY
  if (!key || !timingSafeEqual(hash(headers.get('authorization') ?? ''), hash(`Bearer ${key}`))) return
  return decodeURIComponent(headers.get('holdfast-user') ?? '')
}

export async function POST(request: Request): Promise<Response> {
  const user = userOf(request)
  if (!user) return new Response('wrong key', { status: 401 })
  const { messages }: { messages: UIMessage[] } = await request.json()
  const result = streamText({
    model: provider(env.MODEL ?? 'llama3.2'),
    instructions: `You help ${JSON.stringify(user)} with their orders.`,
    messages: await convertToModelMessages(messages),
    tools: claimed(tools, { request, url: env.HOLDFAST_URL ?? 'http://127.0.0.1:8080' }),
    toolApproval: { refund: 'user-approval' },
    stopWhen: isStepCount(10),
    abortSignal: request.signal,
  })
  return createUIMessageStreamResponse({
    stream: toUIMessageStream({
      stream: result.stream,
      messageMetadata: ({ part }) => (part.type === 'finish' ? { usage: part.totalUsage } : undefined),
    }),
  })
}
