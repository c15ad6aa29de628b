import { createSlots, installPlugin } from '@holdfast/client'
import { expect, onTestFinished, test, vi } from 'vitest'
import { scriptedClient } from './support/fakes.js'

const fail = () => {
  throw new Error('a bug')
}

function toolSlots() {
  const slots = createSlots()
  slots.declare('tool.view', { kind: 'keyed', fallback: ({ node }) => `plain ${node.name}` })
  return { slots, draw: (name) => slots.render('tool.view', { node: { name } }, name) }
}

test('a tool’s view is one registration, and disposing of it brings back what was there', () => {
  const { slots, draw } = toolSlots()
  const changed = vi.fn()
  slots.subscribe(changed)
  const first = slots.register('tool.view', { key: 'read_file' }, () => 'first')
  const second = slots.register('tool.view', { key: 'read_file' }, () => 'second')
  expect([draw('read_file'), draw('constructor')]).toEqual([['second'], ['plain constructor']])
  second()
  expect(draw('read_file')).toEqual(['first'])
  first()
  expect(draw('read_file')).toEqual(['plain read_file'])
  expect(changed).toHaveBeenCalledTimes(4)
})

test('a list draws all in order, a single slot the latest, and a renderer that throws only gives way', () => {
  const logged = vi.spyOn(console, 'error').mockImplementation(() => {})
  onTestFinished(() => logged.mockRestore())
  const { slots, draw } = toolSlots()
  slots.declare('bar', { kind: 'list' })
  slots.declare('title', { kind: 'single', fallback: () => 'untitled' })
  expect([slots.render('bar', {}), slots.render('title', {})]).toEqual([[], ['untitled']])
  slots.register('bar', { order: 2 }, () => 'last')
  slots.register('bar', { order: 1 }, fail)
  slots.register('bar', {}, () => ['first'])
  for (const title of ['old', 'new']) slots.register('title', {}, () => title)
  slots.register('tool.view', { key: 'x' }, fail)
  expect([slots.render('bar', {}), slots.render('title', {})]).toEqual([[['first'], 'last'], ['new']])
  expect(draw('x')).toEqual(['plain x'])
  expect(logged).toHaveBeenCalledTimes(2)
})

test('a mistaken name or key is an error that names the slot', () => {
  const { slots } = toolSlots()
  expect(() => slots.register('tool.veiw', { key: 'x' }, fail)).toThrow('"tool.veiw" is not declared')
  expect(() => slots.register('tool.view', {}, fail)).toThrow('"tool.view" needs a key')
  expect(() => slots.declare('tool.view', { kind: 'list' })).toThrow('declared already')
})

test('disposing of a plugin removes its registrations and subscriptions, even late ones', () => {
  const { slots, draw } = toolSlots()
  const heard = vi.fn()
  const cleanup = vi.fn()
  let store
  let kept
  const dispose = installPlugin(slots, (scope) => {
    kept = scope
    store = scope.store(0)
    store.subscribe(heard)
    scope.register('tool.view', { key: 'x' }, () => `seen ${store.getSnapshot()}`)
    scope.subscribe(slots, heard)
    scope.onDispose(cleanup)
  })
  store.set(1)
  expect(draw('x')).toEqual(['seen 1'])
  dispose()
  dispose()
  store.set(2)
  kept.register('tool.view', { key: 'x' }, () => 'late')
  expect([draw('x'), heard.mock.calls.length, cleanup.mock.calls.length]).toEqual([['plain x'], 1, 1])
})

test('a plugin that throws leaves nothing behind', () => {
  const { slots, draw } = toolSlots()
  const install = () =>
    installPlugin(slots, ({ register }) => fail(register('tool.view', { key: 'x' }, () => 'half')))
  expect(install).toThrow('a bug')
  expect(draw('x')).toEqual(['plain x'])
})

test('a session’s store lasts as long as its view', async () => {
  const { client, calls, receive } = scriptedClient()
  let draftOf
  installPlugin(createSlots(), (scope) => {
    draftOf = scope.sessionStore(() => '')
  })
  const session = client.session('s')
  const unsubscribe = session.subscribe(() => {})
  draftOf(session).set('draft')
  receive({ type: 'reset', after: 9, hasMore: true, reason: 'window' })
  expect([draftOf(session).getSnapshot(), draftOf(client.session('t')).getSnapshot()]).toEqual(['draft', ''])
  receive({ type: 'reset', after: -1, hasMore: false, reason: 'deleted' })
  expect(draftOf(session).getSnapshot()).toBe('')
  draftOf(session).set('again')
  unsubscribe()
  await expect.poll(() => calls).toContain('detach')
  expect(draftOf(session).getSnapshot()).toBe('')
})
