import { execFile } from 'node:child_process'
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'
import { expect, onTestFinished, test } from 'vitest'
import { core, measure } from '../scripts/size.js'
import { sessionPath } from '../src/http.js'
import { scriptedClient } from './support/fakes.js'

const root = fileURLToPath(new URL('..', import.meta.url))
const read = (path) => readFileSync(join(root, path), 'utf8')
const frames = JSON.parse(read('../protocol/vectors/frames.json')).filter((vector) => vector.frame)

test('the core is at most 8,000 bytes gzipped, and holds no other package', async () => {
  const { bytes, inputs } = await measure(core)
  expect(bytes).toBeLessThanOrEqual(8000)
  expect(inputs.filter((input) => input.includes('node_modules'))).toEqual([])
})

test('the snippets in the client’s docs type-check', async () => {
  const snippets = [
    ...['client', 'use-chat', 'browser-tools', 'server']
      .map((page) => read(`../docs/${page}.md`))
      .join('\n')
      .matchAll(/^```tsx?\r?\n(.*?)^```/gms),
  ].map((match) => match[1])
  expect(snippets.length).toBeGreaterThan(5)
  const folder = mkdtempSync(join(root, 'snippets-'))
  onTestFinished(() => rmSync(folder, { recursive: true }))
  // What a snippet takes from the ones before it, or from the reader's application.
  const given = `declare const client: import('@holdfast/client').Client
    declare const session: import('@holdfast/client').Session
    declare const slots: import('@holdfast/client').Slots<string>
    declare const url: string
    declare const process: { env: Record<string, string | undefined> }
    declare const billing: { isUsedUp(user: string): Promise<boolean>; chargeOnce(...what: unknown[]): Promise<void> }
    declare function answer(messages: import('ai').UIMessage[], user: string, signal: AbortSignal): Response
    declare function draw(what: unknown): void
    declare const auth: { getToken(options: { skipCache: boolean }): Promise<string | null> }`
  writeFileSync(join(folder, 'given.d.ts'), given)
  writeFileSync(
    join(folder, 'tsconfig.json'),
    JSON.stringify({ extends: '../tsconfig.json', include: ['.'] }),
  )
  for (const [at, text] of snippets.entries())
    writeFileSync(join(folder, `${at + 1}.tsx`), `${text}\nexport {}`)
  const tsc = promisify(execFile)(join(root, 'node_modules/.bin/tsc'), ['-p', folder])
  expect(
    await tsc.then(
      () => '',
      (error) => error.stdout || error.message,
    ),
  ).toBe('')
})

test('the client writes each command of the vectors as it stands there', async () => {
  const named = ({ type, runId }) => type === 'approve' || (runId && ['prompt', 'cancel'].includes(type))
  const commands = frames.filter(({ frame, error }) => !error && named(frame))
  expect(commands.length).toBeGreaterThan(3)
  for (const { frame } of commands) {
    const { id: _, ...expected } = frame
    const { type, sessionId, text, approvalId, approved, ...options } = expected
    const session = scriptedClient({ send: async (command) => command }).client.session(sessionId)
    const args = {
      prompt: [text, options],
      cancel: [options.runId],
      approve: [approvalId, approved, options],
    }
    expect(await session[type](...args[type])).toEqual(expected)
  }
})

test('a session id goes into a URL only if the vectors call it valid', () => {
  for (const { frame, error } of frames.filter(({ frame }) => typeof frame.sessionId === 'string')) {
    if (!error) expect(sessionPath(frame.sessionId)).toBe(`sessions/${frame.sessionId}`)
    else if (error.field === 'sessionId' && !['ping', 'watch'].includes(frame.type))
      expect(() => sessionPath(frame.sessionId)).toThrow('sessionId')
  }
  expect.hasAssertions()
})
