// An agent for Holdfast with no model: it streams a row of tool calls, and their results, as the AI SDK spells them.
import { createServer, type IncomingMessage, type ServerResponse } from 'node:http'
import { json } from 'node:stream/consumers'
import { claimed } from '@holdfast/client/agent'
import type { UIMessage, UIMessageChunk } from 'ai'
import { listen } from './listen.ts'
import { steps, work } from './steps.ts'

/** The prompt is Holdfast's address and the run's name. */
async function answer(request: IncomingMessage, response: ServerResponse): Promise<void> {
  const { messages } = (await json(request)) as { messages: UIMessage[] }
  const [url = '', run = ''] =
    messages
      .at(-1)
      ?.parts.find((part) => part.type === 'text')
      ?.text.split(' ') ?? []
  const execute = async ({ step }: { step: number }, _options: object) => work(run, step)
  const tools = claimed({ work: { execute } }, { request, url })
  const send = (chunk: UIMessageChunk) => response.write(`data: ${JSON.stringify(chunk)}\n\n`)
  const gone = new AbortController()
  response.on('close', () => response.writableFinished || gone.abort())

  response.writeHead(200, { 'content-type': 'text/event-stream' })
  send({ type: 'start' })
  for (let step = 0; step < steps; step++) {
    const toolCallId = `call_${step}`
    send({ type: 'tool-input-available', toolCallId, toolName: 'work', input: { step } })
    const output = await tools.work.execute({ step }, { toolCallId, abortSignal: gone.signal })
    send({ type: 'tool-output-available', toolCallId, output })
  }
  send({ type: 'finish', finishReason: 'stop' })
  response.end('data: [DONE]\n\n')
}

listen(createServer(answer))
