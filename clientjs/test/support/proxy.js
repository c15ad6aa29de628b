import { once } from 'node:events'
import { connect, createServer } from 'node:net'

/** A TCP proxy on loopback that stands for the network between a client and the server. */
export async function startProxy(server) {
  const pairs = new Set()
  let offline = false
  const listener = createServer((near) => {
    if (offline) return near.destroy()
    const far = connect(server.port, '127.0.0.1')
    const pair = { near, far, deaf: false, socket: false }
    pairs.add(pair)
    near.on('data', (bytes) => {
      pair.socket ||= bytes.toString('latin1', 0, 8) === 'GET /ws '
      far.write(bytes)
    })
    far.on('data', (bytes) => pair.deaf || near.write(bytes))
    for (const side of [near, far]) {
      side.setNoDelay()
      side.on('error', () => {})
      side.on('close', () => {
        pairs.delete(pair)
        near.end()
        far.end()
      })
    }
  })
  await once(listener.listen(0, '127.0.0.1'), 'listening')

  const proxy = {
    url: `http://127.0.0.1:${listener.address().port}`,
    sockets: () => [...pairs].filter((pair) => pair.socket).length,
    cut() {
      for (const { near } of pairs) near.destroy()
    },
    setOffline(value) {
      offline = value
      if (offline) proxy.cut()
    },
    /** From now on the open connections carry requests, and neither answers nor a FIN. */
    deafen() {
      for (const pair of pairs) pair.deaf = true
    },
    close() {
      proxy.setOffline(true)
      listener.close()
    },
  }
  return proxy
}
