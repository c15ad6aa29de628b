// @vitest-environment happy-dom
import { createSlots } from '@holdfast/client'
import { HoldfastProvider, Nodes, Slot, useSession, useSnapshot } from '@holdfast/client/react'
import { StrictMode, useState } from 'react'
import { createRoot, hydrateRoot } from 'react-dom/client'
import { renderToString } from 'react-dom/server'
import { expect, onTestFinished, test, vi } from 'vitest'
import { slots as exampleSlots } from '../examples/react-chat/slots.tsx'
import { scriptedClient } from './support/fakes.js'
import { numbered } from './support/logs.js'
import { fold } from './support/views.js'

const opening = numbered([
  ['run.started', { runId: 'r' }],
  ['message.user', { runId: 'r', messageId: 'u', text: '<b>hi</b>' }],
  ['custom', { runId: 'r', name: 'chart', value: 7 }],
  ['message.assistant.started', { runId: 'r', messageId: 'm' }],
])
const deltas = (count) =>
  numbered(Array(count).fill(['message.assistant.delta', { messageId: 'm', text: 'x' }]), 4)

function Chat({ options, renders }) {
  const session = useSession('s', options)
  renders.push('chat')
  return (
    <div title={useSnapshot(session, (snapshot) => snapshot.connection)}>
      <Nodes session={session} />
    </div>
  )
}

const Chart = ({ node }) => `[chart ${useState(node.value)[0]}]`

function setUp(options) {
  const link = scriptedClient()
  const renders = []
  const slots = createSlots()
  slots.declare('chat.node', {
    kind: 'keyed',
    fallback({ node }) {
      renders.push(node.kind)
      return <p>{node.text}</p>
    },
  })
  slots.declare('custom.view', { kind: 'keyed', fallback: () => '[data]' })
  slots.register('chat.node', { key: 'custom' }, (props) => (
    <Slot name="custom.view" slotKey={props.node.name} props={props} />
  ))
  const app = (
    <StrictMode>
      <HoldfastProvider client={link.client} slots={slots}>
        <Chat options={options} renders={renders} />
      </HoldfastProvider>
    </StrictMode>
  )
  const errors = vi.spyOn(console, 'error').mockImplementation(() => {})
  onTestFinished(() => errors.mockRestore())
  const element = document.createElement('div')
  return {
    ...link,
    slots,
    renders,
    app,
    errors,
    element,
    shows: (text) => expect.poll(() => element.textContent).toBe(text),
  }
}

async function mount() {
  const t = setUp()
  const root = createRoot(t.element)
  root.render(t.app)
  await expect.poll(() => t.element.firstChild?.title).toBe('open')
  t.feed(opening)
  await t.shows('<b>hi</b>[data]')
  return { ...t, root }
}

test('under StrictMode a session attaches once, and 5,000 deltas render only their own node', async () => {
  const { calls, feed, renders, shows, errors, root } = await mount()
  renders.length = 0
  for (const event of deltas(5000)) feed([event])
  await shows(`<b>hi</b>[data]${'x'.repeat(5000)}`)
  // StrictMode renders twice.
  expect(renders).toEqual(['message.assistant', 'message.assistant'])
  expect(errors).not.toHaveBeenCalled()
  root.unmount()
  await expect.poll(() => calls).toEqual(['resume', 'detach'])
})

test('a renderer can come, use hooks, throw and go while the page is up', async () => {
  const { slots, feed, shows } = await mount()
  const dispose = slots.register('custom.view', { key: 'chart' }, Chart)
  slots.register('chat.node', { key: 'message.assistant' }, ({ node }) => {
    if (node.text === 'x') throw new Error('a bug')
    return `(${node.text})`
  })
  await shows('<b>hi</b>[chart 7]()')
  feed(deltas(1))
  await shows('<b>hi</b>[chart 7]x')
  feed(deltas(2))
  dispose()
  await shows('<b>hi</b>[data](xx)')
})

test('a server render connects to nothing, and hydrates even if the session has moved on', async () => {
  const snapshot = fold(opening)
  const server = setUp({ snapshot })
  const html = renderToString(server.app)
  expect([html.includes('&lt;b&gt;hi'), server.calls]).toEqual([true, []])

  const { client, app, element, feed, shows, errors } = setUp({ snapshot })
  client.session('s', { snapshot }).subscribe(() => {})
  feed(deltas(3))
  element.innerHTML = html
  const onRecoverableError = vi.fn()
  hydrateRoot(element, app, { onRecoverableError })
  await shows('<b>hi</b>[data]xxx')
  expect([onRecoverableError.mock.calls, errors.mock.calls]).toEqual([[], []])
})

test('the example’s Markdown lets no HTML, image or script link through', () => {
  const text = '**bold** <img src=x onerror=alert(1)> ![leak](/leak) [run](javascript:alert(1))'
  const html = renderToString(exampleSlots.render('chat.node', { node: { text } }, 'message.assistant')[0])
  expect(html).toContain('<strong>bold</strong>')
  expect(html).not.toMatch(/<img|\/leak|javascript:/)
})
