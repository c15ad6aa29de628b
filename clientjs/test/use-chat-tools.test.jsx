// @vitest-environment happy-dom
// @vitest-environment-options {"settings": {"fetch": {"disableSameOriginPolicy": true}}}
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest'
import { startServer } from './support/server.js'
import { openChat, partsOf, promptsOf, textOf } from './support/tabs.jsx'

let server
beforeAll(async () => {
  server = await startServer({ args: ['--allow-origin', location.origin] })
})
afterAll(() => server.stop())

function open(options) {
  const tab = openChat({ url: server.url }, options)
  onTestFinished(tab.close)
  return tab
}

const statesOf = (tab) => () => [
  tab.now.status,
  ...partsOf(tab.now).flatMap((part) => (part.toolCallId ? part.state : [])),
]

test('of three tabs one hears of a call, and a manual tool can be answered after a reload', async () => {
  const heard = []
  function openWithTools() {
    const tab = open({
      id: 'tools',
      tools: [{ name: 'locate' }, { name: 'confirm' }],
      manualTools: ['confirm'],
      onToolCall({ toolCall: { toolName, toolCallId, input } }) {
        heard.push([toolName, input])
        tab.now.addToolOutput({ tool: toolName, toolCallId, output: 'Oslo' })
      },
    })
    return tab
  }
  const tabs = [openWithTools(), openWithTools(), openWithTools()]
  await tabs[0].now.sendMessage({ text: '/browser' })
  for (const tab of tabs)
    await expect.poll(statesOf(tab)).toEqual(['ready', 'output-available', 'input-available'])
  for (const tab of tabs) tab.client.close()

  const tab = openWithTools()
  await expect.poll(statesOf(tab)).toHaveLength(3)
  const { toolCallId } = partsOf(tab.now).at(-1)
  await tab.now.addToolOutput({ tool: 'confirm', toolCallId, state: 'output-error', errorText: 'no' })
  await expect
    .poll(() => textOf(tab.now.messages.at(-1)))
    .toContain('locate is completed: "Oslo"\nThe call of confirm is failed: "no"')
  expect([heard, tab.now.error]).toEqual([[['locate', {}]], undefined])
})

test('a new message cancels a run whose manual tool the user walked past', async () => {
  const tab = open({ id: 'past', tools: [{ name: 'confirm' }] })
  await tab.now.sendMessage({ text: '/browser' })
  await expect.poll(statesOf(tab)).toEqual(['ready', 'input-available'])
  await tab.now.sendMessage({ text: '/stream 1 0' })
  await expect.poll(statesOf(tab)).toEqual(['ready', 'output-error'])
  expect(tab.now.snapshot.run.status).toBe('completed')
})

test('an edited message is marked, and its mark opens what it replaced', async () => {
  const tab = open({ id: 'edited' })
  await tab.now.sendMessage({ text: '/stream 1 0' })
  await expect.poll(() => tab.now.snapshot.run?.status).toBe('completed')
  const { id } = tab.now.messages[0]
  await tab.now.sendMessage({ text: '/stream 2 0', messageId: id })
  await expect.poll(() => tab.now.replaced.get(id)).toHaveLength(1)
  const { sessionId } = await server.call('edited/fork', {
    sessionId: 'fork',
    before: tab.now.replaced.get(id)[0],
  })
  const fork = open({ id: sessionId })
  await expect.poll(() => promptsOf(fork.now)).toEqual(['/stream 1 0'])
})
