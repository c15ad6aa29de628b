// @vitest-environment happy-dom
// Holdfast's useChat on a link that the test plays, so that each race has one order.
import { expect, onTestFinished, test, vi } from 'vitest'
import { numbered } from './support/logs.js'
import { sign } from './support/server.js'
import { asking, openChat, promptsOf } from './support/tabs.jsx'

const file = {
  type: 'file',
  mediaType: 'image/png',
  filename: 'a.png',
  url: 'data:image/png;base64,AP8+Pw==',
}
const started = [
  ['run.started', { runId: 'r' }],
  ['message.user', { runId: 'r', messageId: 'm', text: 'hello' }],
]

/** Opens the chat `a`, which has `log`. No command is answered, and each HTTP request fails. */
function open(log, options, clientOptions) {
  const [sent, requests] = [[], []]
  const link = (host) => ({
    connect: () => host.token(false).then(() => host.onState({ connection: 'open', user: '' })),
    close: () => host.onState({ connection: 'closed' }),
    send: (command) => new Promise((resolve) => sent.push({ ...command, resolve })),
    attach(sessionId, sink) {
      const events = sessionId === 'a' ? numbered(log) : []
      queueMicrotask(() => {
        sink.receive({ type: 'ack', head: events.length - 1 })
        sink.receive({ type: 'events', events })
      })
      return { detach() {} }
    },
  })
  const fetch = (url, { signal }) => Promise.reject(requests.push({ url, signal }))
  const tab = openChat({ url: 'http://127.0.0.1', link, fetch, ...clientOptions }, { id: 'a', ...options })
  onTestFinished(tab.close)
  const shows = (...prompts) => expect.poll(() => promptsOf(tab.now)).toEqual(prompts)
  return { tab, sent, requests, shows }
}

test('a message behind an upload is neither shown nor sent to the next user', async () => {
  let token = sign('ann')
  const { tab, sent, requests, shows } = open([], {}, { token: () => token })
  await expect.poll(() => tab.now.snapshot.connection).toBe('open')
  const first = tab.now.sendMessage({ text: 'one', files: [file] })
  tab.now.sendMessage({ text: 'a secret' })
  await expect.poll(() => requests.length).toBeGreaterThan(0)
  token = sign('bob')
  tab.client.reconnect()
  await first
  await shows()
  expect(sent).toEqual([])
})

test('a message that is uploading is still there after another chat, and can be withdrawn', async () => {
  const { tab, sent, shows } = open([])
  tab.now.sendMessage({ text: 'one', files: [file] })
  tab.show({ id: 'b' })
  tab.show({ id: 'a' })
  tab.now.sendMessage({ text: 'two' })
  await shows('one', 'two')
  expect(sent).toEqual([])
  tab.now.withdraw(tab.now.messages[0].id)
  await expect.poll(() => sent).toMatchObject([{ text: 'two' }])
})

test('a message that is withdrawn from behind an upload does not wait for it', async () => {
  const { tab, shows } = open([])
  tab.now.sendMessage({ text: 'one', files: [file] })
  tab.now.sendMessage({ text: 'two' })
  await shows('one', 'two')
  tab.now.withdraw(tab.now.messages[1].id)
  await shows('one')
})

test('a message keeps its place while its FileList is read, and comes back if that fails', async () => {
  const readers = []
  vi.stubGlobal(
    'FileList',
    class extends Set {
      length = this.size
    },
  )
  vi.stubGlobal(
    'FileReader',
    class {
      readAsDataURL = () => readers.push(this)
    },
  )
  onTestFinished(() => vi.unstubAllGlobals())
  const refused = []
  const onRefused = ({ parts }, { message }) => refused.push([parts[0].text, message])
  const { tab, sent, shows } = open([], { onRefused })
  const done = tab.now.sendMessage({ text: 'one', files: new FileList([new File(['a'], 'a folder')]) })
  tab.now.sendMessage({ text: 'two', files: new FileList([new File(['a'], 'a.png', { type: 'image/png' })]) })
  await shows('one', 'two')
  readers[0].onerror(new Event('error'))
  readers[1].onload({ target: { result: file.url } })
  await done
  expect([refused, sent]).toEqual([[['one', expect.stringMatching(/cannot be read/)]], []])
  await expect.poll(() => tab.now.messages[0].parts).toEqual([file, { type: 'text', text: 'two' }])
})

test('a chat that is left gives up its downloads', async () => {
  const { tab, requests } = open([...started, ['file', { runId: 'r', fileId: 'f', mediaType: 'image/png' }]])
  await expect.poll(() => requests.length).toBeGreaterThan(0)
  tab.show({ id: 'b' })
  expect(requests.map(({ signal }) => signal?.aborted)).toEqual(requests.map(() => true))
})

test('a call that is granted after the page has gone to another chat runs in its own', async () => {
  const heard = []
  const call = ['tool.call', { runId: 'r', callId: 'c', name: 'locate', args: {}, client: true }]
  const { tab, sent } = open([...started, call], { onToolCall: () => heard.push('a') })
  await expect.poll(() => sent).toMatchObject([{ type: 'claim' }])
  tab.show({ id: 'b', onToolCall: () => heard.push('b') })
  sent[0].resolve({ granted: true })
  await expect.poll(() => heard.length).toBe(1)
  expect(heard).toEqual(['a'])
})

test.for([
  [
    'an approval',
    ['approval.requested', { runId: 'r', approvalId: 'c' }],
    (chat) => chat.addToolApprovalResponse({ id: asking(chat)[0].approval.id, approved: true }),
  ],
  [
    'a manual tool',
    ['tool.call', { runId: 'r', callId: 'c', name: 'confirm', args: {}, client: true }],
    (chat) => chat.addToolOutput({ tool: 'confirm', toolCallId: 'c', output: true }),
  ],
])('a message right after the answer to %s does not cancel its run', async ([, question, answer]) => {
  const { tab } = open([...started, question])
  await expect.poll(() => tab.now.messages.length).toBe(2)
  answer(tab.now)
  tab.now.sendMessage({ text: 'and then this' })
  expect(tab.client.session('a').getSnapshot()).toMatchObject({ pending: [{}], cancelling: [] })
})
