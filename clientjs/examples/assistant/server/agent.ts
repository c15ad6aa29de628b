// The agent: an ordinary AI SDK route, which only Holdfast can call.
import { openai } from '@ai-sdk/openai'
import { agentRoute, claimed } from '@holdfast/client/agent'
import { convertToModelMessages, isStepCount, streamText, tool } from 'ai'
import { z } from 'zod'
import { addExpense } from './db.js'
import { mockModel } from './mock.js'
import { holdfastUrl, secrets } from './settings.js'

const realModel = (name?: string) => openai(name === 'smart' ? 'gpt-6.2-sol' : 'gpt-6-luna')

const toolsOf = (user: string) => ({
  file_expense: tool({
    description: 'Files an expense in the name of the user.',
    inputSchema: z.object({ what: z.string(), dollars: z.number().positive() }),
    execute: ({ what, dollars }) => ({ expense: addExpense(user, what, dollars), filedBy: user }),
  }),
  // It has no execute, so the page runs it.
  local_time: tool({ description: 'Gives the time where the user is.', inputSchema: z.object({}) }),
})

export const agent = agentRoute({ key: secrets.agent }, async ({ messages, model, holdfast }, request) =>
  streamText({
    model: process.env.OPENAI_API_KEY ? realModel(model) : mockModel(model),
    providerOptions: { openai: { store: false } },
    instructions: holdfast.system,
    messages: await convertToModelMessages(messages),
    tools: claimed(toolsOf(holdfast.user), { request, url: holdfastUrl }),
    toolApproval: { file_expense: 'user-approval' },
    stopWhen: isStepCount(10),
    abortSignal: request.signal,
  }),
)
