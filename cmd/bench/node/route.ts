// A chat route whose streams can be resumed through Redis. Its arguments are the model's URL and Redis's socket.
import { argv } from 'node:process'
import { createOpenAICompatible } from '@ai-sdk/openai-compatible'
import { createAdaptorServer } from '@hono/node-server'
import {
  convertToModelMessages,
  createUIMessageStreamResponse,
  generateId,
  streamText,
  toUIMessageStream,
  type UIMessage,
} from 'ai'
import { createClient } from 'redis'
import { createResumableStreamContext } from 'resumable-stream'
import { listen } from './listen.ts'

const [, , baseURL = '', path = ''] = argv
const model = createOpenAICompatible({ name: 'mock', baseURL })('paced')
const connect = () => createClient({ socket: { path, tls: false } }).connect()
const streams = createResumableStreamContext({
  waitUntil: null,
  publisher: await connect(),
  subscriber: await connect(),
})

async function chat(request: Request): Promise<Response> {
  const { message } = (await request.json()) as { message: UIMessage }
  const result = streamText({ model, messages: await convertToModelMessages([message]) })
  return createUIMessageStreamResponse({
    stream: toUIMessageStream({
      stream: result.stream,
      originalMessages: [message],
      generateMessageId: generateId,
      onEnd() {}, // An application saves the chat here, so the SDK puts the message together as it goes.
    }),
    async consumeSseStream({ stream }) {
      await streams.createNewResumableStream(generateId(), () => stream)
    },
  })
}

listen(createAdaptorServer({ fetch: chat }))
