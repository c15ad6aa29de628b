// Stands in for a model while there is no key.
import { simulateReadableStream } from 'ai'
import { MockLanguageModelV4 } from 'ai/test'

type Prompt = Parameters<MockLanguageModelV4['doStream']>[0]['prompt']

const hint =
  'Ask me to **file an expense**, or what **time** it is. Or have me **count**, and kill either process meanwhile.'

const call = (toolName: string, input: object) => [
  { type: 'tool-call' as const, toolCallId: crypto.randomUUID(), toolName, input: JSON.stringify(input) },
]

const say = (text: string) => [
  { type: 'text-start' as const, id: 'text' },
  ...`${text}\n\n${hint}`.split(/(?= )/).map((delta) => ({ type: 'text-delta' as const, id: 'text', delta })),
  { type: 'text-end' as const, id: 'text' },
]

function reply(name: string, prompt: Prompt) {
  const last = prompt.at(-1)
  if (last?.role !== 'user') return say('I have heard back from the tool.')
  const text = last.content.findLast((part) => part.type === 'text')?.text ?? ''
  if (/expense/i.test(text)) return call('file_expense', { what: 'Lunch', dollars: 18 })
  if (/\btime\b/i.test(text)) return call('local_time', {})
  if (/\bcount\b/i.test(text)) return say(Array.from({ length: 300 }, (_, at) => at + 1).join(', '))
  const got = last.content.map((part) => (part.type === 'file' ? part.mediaType : part.type)).join(' and ')
  return say(`I am a mock of the ${name} model. You sent ${got}, and I was told: “${prompt[0]?.content}”`)
}

export const mockModel = (name = 'fast') =>
  new MockLanguageModelV4({
    async doStream({ prompt }) {
      const chunks = reply(name, prompt)
      const input = Math.ceil(JSON.stringify(prompt).length / 4)
      const usage = {
        inputTokens: { total: input, noCache: input, cacheRead: 0, cacheWrite: 0 },
        outputTokens: { total: chunks.length, text: chunks.length, reasoning: 0 },
      }
      const finish = { type: 'finish', usage, finishReason: { unified: 'stop', raw: 'stop' } } as const
      return { stream: simulateReadableStream({ chunks: [...chunks, finish], chunkDelayInMs: 60 }) }
    },
  })
