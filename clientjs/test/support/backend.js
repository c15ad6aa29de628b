import { once } from 'node:events'
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { createServer } from 'node:http'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { json } from 'node:stream/consumers'
import { startServer } from './server.js'

/** Starts a server with the demo agents `fast` and `careful`, and a hook that `answer` plays. */
export async function startWithHook(answer) {
  const hook = createServer(async (request, response) => {
    response.end(JSON.stringify(await answer((await json(request)).data)))
  })
  await once(hook.listen(0, '127.0.0.1'), 'listening')
  const directory = mkdtempSync(join(tmpdir(), 'holdfast-agents-'))
  const file = join(directory, 'agents.json')
  writeFileSync(file, JSON.stringify({ agents: { fast: { kind: 'demo' }, careful: { kind: 'demo' } } }))
  const server = await startServer({
    args: ['--agents', file, '--hook-url', `http://127.0.0.1:${hook.address().port}`, '--hook-timeout', '1m'],
    env: { HOLDFAST_HOOK_SECRET: `whsec_${'A'.repeat(32)}` },
  })
  return {
    ...server,
    agentsOf: async (id) =>
      (await server.log(id)).filter((event) => event.type === 'run.started').map((event) => event.data.agent),
    async stop() {
      await server.stop()
      hook.close()
      rmSync(directory, { recursive: true })
    },
  }
}
