import { expect, onTestFinished, test } from 'vitest'
import { click, launch, see, send, visit } from '../support/browser.js'
import { startDrawing } from '../support/drawing.js'

test('the console sends files that are picked, pasted and dropped, draws pictures, and runs none', async () => {
  const server = await startDrawing({ args: ['--max-space-file-bytes', '5000000'] })
  const browser = await launch()
  onTestFinished(() => browser.close().then(server.stop))
  const problems = []
  const page = await visit(browser, `${server.url}/?link=tabs#session=a`, problems)
  const pick = (name, mimeType, buffer) => page.locator('#picker').setInputFiles({ name, mimeType, buffer })
  const bring = (type, name, mediaType, bytes) =>
    page.locator('#prompt').evaluate(
      (box, [type, name, mediaType, bytes]) => {
        const data = new DataTransfer()
        data.items.add(new File([new Uint8Array(bytes)], name, { type: mediaType }))
        const Kind = type === 'paste' ? ClipboardEvent : DragEvent
        box.dispatchEvent(
          new Kind(type, { clipboardData: data, dataTransfer: data, bubbles: true, cancelable: true }),
        )
      },
      [type, name, mediaType, [...bytes]],
    )
  const [png, pdf] = [
    Buffer.from(server.picture.split(',')[1], 'base64'),
    Buffer.from('%PDF-1.7\n\x00\xff', 'latin1'),
  ]
  const svg = '<svg xmlns="http://www.w3.org/2000/svg" onload="console.error(1)"/>'
  const markup = '<img src=x onerror=alert(1)>.svg'

  await pick('large.bin', 'application/zip', Buffer.alloc(8e6))
  await send(page, 'too much')
  await page.getByText("the space's files would pass").waitFor()
  expect(await page.locator('#prompt').inputValue()).toBe('too much')
  await click(page, 'Remove large.bin')

  // The server never hears this prompt, so it waits in the outbox with its file uploaded.
  const stalled = await visit(browser, 'about:blank', problems)
  let unsent
  await stalled.routeWebSocket(/./, (socket) => {
    const real = socket.connectToServer()
    socket.onMessage((frame) => {
      if (JSON.parse(frame).type === 'prompt') unsent = socket
      else real.send(frame)
    })
  })
  await stalled.goto(`${server.url}/#session=b`)
  await stalled.locator('#picker').setInputFiles({ name: 'a.png', mimeType: 'image/png', buffer: png })
  await send(stalled, 'never mind')
  await expect.poll(() => unsent).toBeDefined()
  await click(stalled, 'Stop the upload')
  await unsent.close()
  await stalled.getByRole('button', { name: 'Remove a.png' }).waitFor()
  expect(await stalled.locator('#prompt').inputValue()).toBe('never mind')
  await stalled.close()

  await bring('paste', 'image.png', 'image/png', png)
  await bring('drop', 'report.pdf', 'application/pdf', pdf)
  await pick(markup, 'image/svg+xml', Buffer.from(svg))
  await send(page, '')
  await see(page, 'Completed')
  await click(page, 'Regenerate')
  await expect.poll(() => server.posted.length).toBe(2)
  for (const { messages } of server.posted) {
    expect(messages[0].parts.map(({ url, text }) => url ?? text)).toEqual([
      server.picture,
      `data:application/pdf;base64,${pdf.toString('base64')}`,
      expect.stringContaining(svg),
    ])
  }

  await page.reload()
  const widths = () => page.locator('#nodes img').evaluateAll((all) => all.map((image) => image.naturalWidth))
  await expect.poll(widths).toEqual([1, 1])
  const saving = page.waitForEvent('download')
  await page.getByRole('button', { name: markup }).click()
  expect(Buffer.concat(await (await (await saving).createReadStream()).toArray()).toString()).toBe(svg)
  expect(problems).toEqual([])
})
