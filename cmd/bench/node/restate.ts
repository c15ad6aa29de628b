// A service for Restate, whose one handler takes the steps durably and returns what they gave.
import { createServer } from 'node:http2'
import { type Context, createEndpointHandler, service } from '@restatedev/restate-sdk'
import { listen } from './listen.ts'
import { steps, work } from './steps.ts'

async function run(context: Context, name: string): Promise<string[]> {
  const outputs: string[] = []
  for (let step = 0; step < steps; step++)
    outputs.push(await context.run('work', async () => work(name, step)))
  return outputs
}

listen(createServer(createEndpointHandler({ services: [service({ name: 'steps', handlers: { run } })] })))
