// A chat route that survives a crash. In Next.js it is app/api/chat/route.ts.
/// <reference types="node" />
import { env } from 'node:process'
import { createOpenAICompatible } from '@ai-sdk/openai-compatible'
import { agentRoute, claimed } from '@holdfast/client/agent'
import {
  convertToModelMessages,
  createUIMessageStreamResponse,
  isStepCount,
  streamText,
  tool,
  toUIMessageStream,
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

// The key proves that a request is Holdfast's, and so that its user is verified.
export const POST = agentRoute({ key: env.HOLDFAST_AGENT_KEY }, async ({ messages, holdfast }, request) => {
  const result = streamText({
    model: provider(env.MODEL ?? 'llama3.2'),
    instructions: `You help ${JSON.stringify(holdfast.user)} with their orders.`,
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
})
