import { createClient } from '@holdfast/client'

/** A client on a link that the test plays the other end of. It is open from the start. */
export function scriptedClient({ send = () => new Promise(() => {}), resume, ...options } = {}) {
  const sinks = new Map()
  const calls = []
  const link = (host) => ({
    send,
    connect: () => host.onState({ connection: 'open', user: '' }),
    close: () => host.onState({ connection: 'closed' }),
    attach(sessionId, sink) {
      const ask = () => {
        calls.push('resume')
        queueMicrotask(() => resume?.(sink))
      }
      sinks.set(sessionId, sink)
      ask()
      return { resume: ask, detach: () => calls.push('detach') }
    },
  })
  const client = createClient({ url: 'ws://127.0.0.1/ws', link, ...options })
  const receive = (frame) => sinks.get('s').receive(frame)
  return { client, calls, receive, feed: (events) => receive({ type: 'events', events }) }
}

/** A WebSocket class that opens no connection. `sockets` lists its instances. */
export function fakeSockets() {
  const sockets = []
  class WebSocket {
    sent = []
    closed = false
    bufferedAmount = 0
    constructor(url) {
      Object.assign(this, { url, madeAt: Date.now() })
      sockets.push(this)
    }
    send(text) {
      this.sent.push(JSON.parse(text))
    }
    close() {
      this.closed = true
    }
    say(frame) {
      this.onmessage({ data: JSON.stringify(frame) })
    }
    greet(auth = 'none') {
      this.say({ type: 'hello', protocol: 1, auth, limits: { frameBytes: 1 << 20 } })
    }
    /** Answers the last frame of a type. */
    answer(type, fields) {
      const { id, sessionId } = this.sent.findLast((frame) => frame.type === type)
      this.say({ type: 'ack', id, sessionId, ...fields })
    }
    all(type) {
      return this.sent.filter((frame) => frame.type === type)
    }
  }
  return { sockets, WebSocket }
}
