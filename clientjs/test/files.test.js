import { randomBytes } from 'node:crypto'
import { Chat } from '@ai-sdk/react'
import { createClient, socketLink } from '@holdfast/client'
import { createChatTransport } from '@holdfast/client/ai-sdk'
import { createFiles } from '@holdfast/client/files'
import { sseLink } from '@holdfast/client/sse'
import { afterAll, beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest'
import WebSocket from 'ws'
import { startDrawing } from './support/drawing.js'
import { startProxy } from './support/proxy.js'
import { sign, withLogin } from './support/server.js'

let server
beforeAll(async () => {
  const args = ['--max-file-bytes', '4000000', '--max-space-file-bytes', '7000000']
  server = await startDrawing({ env: withLogin, args })
})
afterAll(() => server?.stop())

function open(user, options) {
  const client = createClient({ url: server.url, token: sign(user), WebSocket, ...options })
  onTestFinished(client.close)
  return client
}

const bytesOf = async (blob) => Buffer.from(await blob.arrayBuffer())

test.each([
  ['socket', socketLink],
  ['sse', sseLink],
])('over %s, one call uploads and prompts, and goes on after a drop', async (name, link) => {
  const net = await startProxy(server)
  onTestFinished(net.close)
  let puts = 0
  function dropping(url, init) {
    const answer = fetch(url, init)
    if (init.method === 'PUT' && ++puts === 1) {
      net.setOffline(true)
      setTimeout(() => net.setOffline(false), 100)
    }
    return answer
  }
  const client = open(name, { url: net.url, link, fetch: dropping })
  const files = createFiles(client)
  const bytes = randomBytes(700_000)
  const progress = []
  await files.prompt('a', '', {
    files: [
      new File([bytes], 'é #1.png', { type: 'image/png' }),
      { url: 'data:image/svg+xml,<svg>é%20100%</svg>' },
    ],
    onProgress: (now) => progress.push(now),
  })
  expect([puts, progress.at(-1)]).toEqual([3, { sent: 700_018, total: 700_018 }])
  const [prompt] = (await client.session('a').ready()).nodes
  expect(prompt).toMatchObject({
    text: '',
    files: [{ name: 'é #1.png', bytes: 700_000 }, { mediaType: 'image/svg+xml' }],
  })
  const [picture, svg] = await Promise.all(prompt.files.map(({ fileId }) => files.download('a', fileId)))
  expect([picture.type, (await bytesOf(picture)).equals(bytes)]).toEqual(['image/png', true])
  expect([svg.type, await svg.text()]).toEqual(['application/octet-stream', '<svg>é 100%</svg>'])
  const stranger = createFiles(open('mallory')).download('a', prompt.files[0].fileId)
  await expect(stranger).rejects.toMatchObject({ code: 'not_found' })
})

test('a refusal names its cause, the same file is stored once, and a new user ends the call', async () => {
  const files = createFiles(open('full'))
  const large = (size, name) => [new File([new Uint8Array(size)], name)]
  await expect(files.upload('a', large(4_000_001, 'huge.bin'))).rejects.toThrow(/huge.bin is 4000001 bytes/)
  expect(await files.upload('a', large(4e6, 'one'))).toEqual(await files.upload('a', large(4e6, 'one')))
  await expect(files.upload('a', large(4e6, 'two'))).rejects.toThrow(/space's files/)
  await expect(files.upload('a', large(1, 'x'), { signal: AbortSignal.abort() })).rejects.toMatchObject({
    code: 'cancelled',
  })
  const users = ['alice']
  const changing = createFiles(open('', { token: () => sign(users.pop() ?? 'bob') }))
  await expect(changing.prompt('a', 'mine', { files: large(1, 'x') })).rejects.toMatchObject({
    code: 'user_changed',
  })
})

test('the files of useChat reach the route, and its picture comes back, also after a reload', async () => {
  const load = async () => {
    const transport = createChatTransport(open('chat'))
    return new Chat({ id: 'a', transport, messages: await transport.loadMessages('a') })
  }
  const file = {
    type: 'file',
    mediaType: 'image/png',
    filename: 'a.png',
    url: 'data:image/png;base64,AP8+Pw==',
  }
  const filesIn = (chat) => chat.messages.map(({ parts }) => parts.filter(({ type }) => type === 'file'))
  const chat = await load()
  await chat.sendMessage({ text: 'copy it', files: [file] })
  await chat.regenerate()
  expect(chat.error).toBeUndefined()
  expect(server.posted.at(-1).messages.map(({ parts }) => parts)).toEqual([
    [file, { type: 'text', text: 'copy it' }],
  ])
  const want = [[file], [{ type: 'file', mediaType: 'image/png', url: server.picture }]]
  expect([filesIn(chat), filesIn(await load())]).toEqual([want, want])
})

describe('with a cookie', () => {
  /** A client whose uploads fail while `browser.offline` is set. */
  function openWithCookie(sub) {
    const browser = { cookie: sign(sub), offline: true, failures: 0, puts: 0 }
    const client = open('', {
      token: undefined,
      user: { sub },
      async fetch(url, init) {
        if (browser.offline) throw new Error(`failure ${++browser.failures}`)
        if (init.method === 'PUT') browser.puts++
        return fetch(url, { ...init, headers: { authorization: `Bearer ${browser.cookie}` } })
      },
      link: sseLink,
    })
    const sent = createFiles(client).prompt('a', 'a secret', { files: [new File(['secret'], 'a.txt')] })
    return {
      browser,
      client,
      code: sent.then(
        () => 'sent',
        (error) => error.code,
      ),
    }
  }

  test.each([
    ['logs in on this page', 'closed', (client) => [client.close(), client.reconnect()]],
    ['logs in on another page', 'user_changed', () => {}],
  ])('an upload that waits is not sent for the next user, who %s', async (_, expected, logIn) => {
    const { browser, client, code } = openWithCookie('first')
    await expect.poll(() => browser.failures).toBeGreaterThan(0)
    Object.assign(browser, { cookie: sign('second'), offline: false })
    logIn(client)
    expect([await code, browser.puts]).toEqual([expected, 0])
  })
})

test('an upload that is given up at its last byte sends no prompt', async () => {
  const control = new AbortController()
  // An XMLHttpRequest does not heed a signal that has aborted already.
  const heedless = (url, init) => fetch(url, { ...init, signal: undefined })
  const late = createFiles(open('late', { fetch: heedless })).prompt('a', 'never', {
    files: [new File(['a'], 'a.txt')],
    signal: control.signal,
    onProgress: () => control.abort(),
  })
  await expect(late).rejects.toMatchObject({ code: 'cancelled' })
})

test('an upload that is given up between two tries ends at once', async () => {
  vi.useFakeTimers()
  onTestFinished(() => vi.useRealTimers())
  const waiting = new AbortController()
  const offline = createFiles(open('late', { fetch: () => Promise.reject(new Error('offline')) }))
  let code
  offline.upload('a', [new Blob(['a'])], { signal: waiting.signal }).catch((error) => {
    code = error.code
  })
  await vi.advanceTimersByTimeAsync(0)
  waiting.abort()
  await vi.advanceTimersByTimeAsync(0)
  expect(code).toBe('cancelled')
})
