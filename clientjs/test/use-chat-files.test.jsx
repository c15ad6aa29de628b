// @vitest-environment happy-dom
// @vitest-environment-options {"settings": {"fetch": {"disableSameOriginPolicy": true}}}
import { expect, onTestFinished, test } from 'vitest'
import { startDrawing } from './support/drawing.js'
import { startProxy } from './support/proxy.js'
import { openChat, promptsOf } from './support/tabs.jsx'

test('a message with files shows at once, keeps its place, can be withdrawn, and reaches another tab', async () => {
  const server = await startDrawing({ args: ['--allow-origin', location.origin] })
  const net = await startProxy(server)
  const [first, second] = [net.url, server.url].map((url) => openChat({ url }, { id: 'a' }))
  onTestFinished(async () => {
    for (const each of [first, second, net]) each.close()
    await server.stop()
  })
  const file = {
    type: 'file',
    mediaType: 'image/png',
    filename: 'a.png',
    url: 'data:image/png;base64,AP8+Pw==',
  }
  const urlsOf = (tab) => () => tab.now.messages.map(({ parts }) => parts.flatMap(({ url }) => url ?? []))
  net.setOffline(true)
  for (const [text, files] of [['one', [file]], ['never', [file]], ['two']])
    first.now.sendMessage({ text, files })
  await expect.poll(urlsOf(first)).toEqual([[file.url], [file.url], []])
  await first.now.withdraw(first.now.messages[1].id)
  net.setOffline(false)
  for (const tab of [first, second]) {
    await expect.poll(urlsOf(tab)).toEqual([[file.url], [server.picture], [], [server.picture]])
    expect([promptsOf(tab.now), tab.now.error]).toEqual([['one', 'two'], undefined])
  }
  await second.now.regenerate({ messageId: second.now.messages[1].id })
  await expect.poll(urlsOf(first)).toEqual([[file.url], [server.picture]])
})
