// @vitest-environment happy-dom
// Three tabs of one browser, used at random. HOLDFAST_TEST_SEED plays the same choices again.
import { once } from 'node:events'
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { createServer } from 'node:http'
import { tmpdir } from 'node:os'
import { join, resolve } from 'node:path'
import { json } from 'node:stream/consumers'
import { setTimeout as sleep } from 'node:timers/promises'
import { isActive } from '@holdfast/client'
import { useChat } from '@holdfast/client/ai-sdk/react'
import { useSnapshot } from '@holdfast/client/react'
import fc from 'fast-check'
import { expect, onTestFinished, test } from 'vitest'
import WebSocket from 'ws'
import { startProxy } from './support/proxy.js'
import { startServer } from './support/server.js'
import { asking, openTab, partsOf, promptsOf, textOf } from './support/tabs.jsx'
import { createStorage, fold, textsOf, viewOf } from './support/views.js'

const first = Number(process.env.HOLDFAST_TEST_SEED ?? Math.floor(Math.random() * 1e9))
const seeds = Array.from({ length: process.env.HOLDFAST_TEST_LONG ? 20 : 1 }, (_, at) => first + at)

/** A gateway whose model answers each prompt with three calls at once, two of which need approval. */
async function startGateway() {
  const model = createServer(async (request, response) => {
    const { messages, tools } = await json(request)
    const say = (delta, finish_reason) =>
      response.write(`data: ${JSON.stringify({ choices: [{ index: 0, delta, finish_reason }] })}\n\n`)
    const calls = ['echo', 'sum', 'sum'].map((end, index) => ({
      index,
      id: `call-${messages.length}-${index}`,
      type: 'function',
      function: {
        name: tools.find((tool) => tool.function.name.endsWith(end)).function.name,
        arguments: JSON.stringify(index ? { a: index, b: 1 } : { message: 'hi' }),
      },
    }))
    response.setHeader('content-type', 'text/event-stream')
    for (const content of ['One ', 'two ', 'three.']) await sleep(15, say({ content }))
    if (messages.at(-1).role === 'user') say({ tool_calls: calls }, 'tool_calls')
    else say({}, 'stop')
    response.end('data: [DONE]\n\n')
  })
  await once(model.listen(0, '127.0.0.1'), 'listening')
  const folder = mkdtempSync(join(tmpdir(), 'holdfast-test-'))
  const config = join(folder, 'mcp.json')
  const tools = { command: resolve('node_modules/.bin/mcp-server-everything'), allow: ['echo'] }
  writeFileSync(config, JSON.stringify({ mcpServers: { tools } }))
  const url = `http://127.0.0.1:${model.address().port}/v1`
  const server = await startServer({
    args: [
      '--agent',
      'openai',
      '--agent-url',
      url,
      '--model',
      'm',
      '--mcp',
      config,
      '--allow-origin',
      location.origin,
    ],
  })
  onTestFinished(async () => {
    await server.stop()
    model.close()
    rmSync(folder, { recursive: true })
  })
  return server
}

function sharedStorage() {
  const storage = createStorage()
  for (const name of ['setItem', 'removeItem']) {
    const write = storage[name]
    storage[name] = (key, value = null) => {
      if (storage.getItem(key) !== value) setTimeout(() => dispatchEvent(new Event('storage')))
      write(key, value)
    }
  }
  return storage
}

function useReact({ client, id, window }) {
  return { snapshot: useSnapshot(client.session(id, { window })) }
}

const quietly = (promise) => promise.catch(() => {})

/** What a user does in each kind of tab, going by what it has drawn. `pick` chooses from a list. */
const inChat = ({ now }, text, pick) => ({
  send: () => now.sendMessage({ text }),
  stop: () => now.stop(),
  edit: () =>
    now.sendMessage({ text, messageId: pick(now.messages.filter(({ role }) => role === 'user'))?.id }),
  answer() {
    for (const { approval } of asking(now)) {
      now.addToolApprovalResponse({ id: approval.id, approved: pick([true, false, true]) })
    }
  },
})

const inReact = ({ client, now: { snapshot } }, text, pick, session = client.session('s')) => ({
  send: () => quietly(session.prompt(text)),
  stop: () => isActive(snapshot.run) && quietly(session.cancel(snapshot.run.runId)),
  edit: () => quietly(session.prompt(text, { replaces: pick(snapshot.nodes)?.runId, ifBusy: 'interrupt' })),
  answer() {
    for (const { kind, status, approvalId } of snapshot.nodes) {
      if (kind === 'approval' && status === 'waiting')
        quietly(session.approve(approvalId, pick([true, false])))
    }
  },
})

test.for(seeds)('all tabs end equal to the log, and no prompt is lost or doubled: seed %i', async (seed) => {
  const numbers = fc.sample(fc.noBias(fc.nat()), { seed, numRuns: 5000 })
  const pick = (list) => list[numbers.pop() % list.length]
  const server = await startGateway()
  const storage = sharedStorage()
  /** The text of each prompt that a tab has shown, the prompts that a user took back, and the edits that were stale. */
  const [accepted, withdrawn, stale] = [new Map(), new Set(), new Set()]

  class Watched extends WebSocket {
    send(text) {
      const { id, runId, replaces } = JSON.parse(text)
      if (replaces) {
        this.on('message', (data) => {
          const answer = JSON.parse(data)
          if (answer.id === id && answer.code === 'conflict') stale.add(runId)
        })
      }
      super.send(text)
    }
  }

  const users = []
  for (const use of [useChat, useChat, useReact]) {
    const net = await startProxy(server)
    const open = () =>
      openTab({ url: net.url, storage, WebSocket: Watched }, use, { id: 's', window: Infinity })
    users.push({ net, open, tab: open(), acts: use === useChat ? inChat : inReact })
  }
  onTestFinished(() => {
    for (const { tab, net } of users) [tab, net].forEach((it) => void it.close())
  })

  const acts = 'send send send answer answer answer answer stop edit reload offline online online'.split(' ')
  for (let step = 0; step < 150; step++) {
    const [user, act] = [pick(users), pick(acts)]
    if (act === 'reload') {
      user.tab.close()
      user.tab = user.open()
    } else if (act.endsWith('line')) {
      user.net.setOffline(act === 'offline')
      dispatchEvent(new Event(act))
    } else {
      user.acts(user.tab, `prompt ${step}`, pick)[act]()
    }
    const { pending, cancelling } = user.tab.client.session('s').getSnapshot()
    if (act === 'send' || act === 'edit') expect(pending.at(-1).text).toBe(`prompt ${step}`)
    for (const { runId, text } of pending) accepted.set(runId, text)
    for (const { runId } of cancelling) withdrawn.add(runId)
    if (step === 70) await server.kill()
    if (step === 80) await server.start()
    await sleep(pick([0, 0, 20, 60, 150]))
  }

  for (const { net } of users) net.setOffline(false)
  dispatchEvent(new Event('online'))
  const settled = async () => {
    const { tab, acts } = users[0]
    acts(tab, '', (list) => list[0]).answer()
    const { lastSeq, run, queued } = fold(await server.log('s'))
    const caughtUp = ({ tab }) => tab.now.snapshot.lastSeq === lastSeq && !tab.now.snapshot.pending.length
    return !isActive(run) && !queued.length && users.every(caughtUp)
  }
  await expect.poll(settled, { timeout: 70_000, interval: 200 }).toBe(true)

  const log = await server.log('s')
  const view = fold(log)
  const said = view.nodes.filter(
    ({ kind, status }) => kind === 'message.assistant' && status !== 'superseded',
  )
  const calls = view.nodes.filter(({ kind }) => kind === 'tool-call')
  expect(viewOf(users[2].tab.now.snapshot)).toEqual(viewOf(view))
  for (const { now: chat } of [users[0].tab, users[1].tab]) {
    expect(promptsOf(chat)).toEqual(textsOf(view))
    const replies = chat.messages.filter(({ role }) => role === 'assistant')
    expect(replies.map(textOf).join('')).toBe(said.map(({ text }) => text).join(''))
    const tools = partsOf(chat).filter(({ toolCallId }) => toolCallId)
    expect(tools.map(({ toolCallId, state }) => [toolCallId, state === 'output-available'])).toEqual(
      calls.map(({ callId, status }) => [callId, status === 'completed']),
    )
    expect([asking(chat), chat.waiting.size, chat.status]).toEqual([[], 0, chat.error ? 'error' : 'ready'])
    expect(chat.messages).toEqual(users[0].tab.now.messages)
  }

  const ran = log.filter(({ type }) => type === 'message.user').map(({ data }) => data.text)
  const owed = [...accepted].filter(([runId]) => !withdrawn.has(runId) && !stale.has(runId))
  expect(ran).toEqual([...new Set(ran)])
  expect(ran).toEqual(expect.arrayContaining(owed.map(([, text]) => text)))
  expect(log.filter(({ type }) => type === 'approval.resolved').length).toBeGreaterThan(1)
})
