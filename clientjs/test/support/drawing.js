import { once } from 'node:events'
import { createServer } from 'node:http'
import { json } from 'node:stream/consumers'
import { startServer } from './server.js'

/** A PNG of one pixel. */
const picture =
  'data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNkYPhfDwAChwGA60e6kgAAAABJRU5ErkJggg=='

/** Starts the server before an AI SDK route that answers each prompt with `picture`. `posted` has its requests. */
export async function startDrawing({ args = [], env } = {}) {
  const posted = []
  const route = createServer(async (request, response) => {
    posted.push(await json(request))
    const chunks = [
      { type: 'start-step' },
      { type: 'file', mediaType: 'image/png', url: picture },
      { type: 'finish' },
    ]
    response.setHeader('content-type', 'text/event-stream')
    response.end(chunks.map((chunk) => `data: ${JSON.stringify(chunk)}\n\n`).join(''))
  })
  await once(route.listen(0, '127.0.0.1').unref(), 'listening')
  const url = `http://127.0.0.1:${route.address().port}`
  const server = await startServer({ args: ['--agent', 'ai-sdk', '--agent-url', url, ...args], env })
  return Object.assign(server, { posted, picture })
}
