import { createParser } from 'eventsource-parser'
import { disconnected, HoldfastError, refusal } from '../errors.js'
import { greet, query, request, sessionPath } from '../http.js'
import type { SessionEvent } from '../protocol.js'
import { type Attempt, backoff, createDialer } from './dialer.js'
import { createSinks, type LinkFactory, listId, type Sink, userOf } from './link.js'

/** How long a command may go unanswered: a wait for the server, and its upload at 10 kB a second. */
const patienceMs = (body: string) => 20_000 + Math.ceil(body.length / 10)

/** Whether an error is about the way to the server or the user, and not about one session. */
const breaksLink = (error: unknown) =>
  !(error instanceof HoldfastError) || error.code === 'unavailable' || error.code === 'unauthorized'

/**
 * A link for networks that block WebSockets: an SSE stream for each subscribed session, and an HTTP
 * request for each command. Pass it as `createClient({ url, link: sseLink })`.
 */
export const sseLink: LinkFactory = (host) => {
  /** Set while the link is open. `silenceMs` is how long a healthy stream can be quiet. */
  let live: { attempt: Attempt; silenceMs: number; user: string } | undefined
  const streams = new Map<string, AbortController>()
  const { attach, resumeAll } = createSinks(follow, leave)

  function leave(sessionId: string) {
    streams.get(sessionId)?.abort()
    streams.delete(sessionId)
  }

  /** Each request carries the cookie of its moment, and another tab may have changed the login. */
  async function checkUser(attempt: Attempt, user: string, signal = attempt.signal) {
    if (userOf(await greet(host, { ...attempt, signal })) !== user) throw disconnected()
  }

  async function follow(sessionId: string, sink: Sink) {
    leave(sessionId)
    if (!live) return
    const { attempt, silenceMs, user } = live
    const control = new AbortController()
    const { signal } = control
    streams.set(sessionId, control)
    let timer: ReturnType<typeof setTimeout> | undefined
    const after = (ms: number, act: () => void) => {
      clearTimeout(timer)
      timer = setTimeout(act, ms)
    }
    signal.onabort = () => clearTimeout(timer)

    try {
      after(silenceMs, attempt.fail)
      if (user && !attempt.token) await checkUser(attempt, user, signal)
      const path = sessionId === listId ? 'watch' : `${sessionPath(sessionId)}/events${query(sink.cursor())}`
      const response = await request(host, attempt.token, path, { signal, cache: 'no-store' })
      const reader = (response.body as ReadableStream).pipeThrough(new TextDecoderStream()).getReader()
      const feed = createFeed(sink, signal)
      for (let chunk = await reader.read(); !chunk.done && !signal.aborted; chunk = await reader.read()) {
        after(silenceMs, attempt.fail)
        feed(chunk.value)
      }
      throw disconnected()
    } catch (cause) {
      if (signal.aborted) return
      if (breaksLink(cause)) return attempt.fail(cause)
      const { code, message, retry } = cause as HoldfastError
      if (retry) after(backoff(3), () => follow(sessionId, sink))
      else leave(sessionId)
      sink.receive({ type: 'error', code, message, retry })
    }
  }

  async function dial(attempt: Attempt) {
    const hello = await greet(host, attempt)
    if (attempt.signal.aborted) return
    const user = userOf(hello)
    live = { attempt, user, silenceMs: 2 * hello.heartbeatMs + 1000 }
    attempt.signal.onabort = () => {
      live = undefined
      for (const sessionId of streams.keys()) leave(sessionId)
    }
    attempt.probe = () => {
      // A stream cannot be pinged, and opening it again costs as little.
      resumeAll()
      checkUser(attempt, user).catch(attempt.fail)
    }
    attempt.opened(user)
    resumeAll()
  }

  return {
    ...createDialer(host, dial),
    attach,
    async send({ type, sessionId, ...fields }) {
      if (!live) throw disconnected()
      const { attempt, user } = live
      const path = `${sessionPath(sessionId)}/${type}`
      const body = JSON.stringify(fields)
      const signal = AbortSignal.any([attempt.signal, AbortSignal.timeout(patienceMs(body))])
      try {
        if (user && !attempt.token) await checkUser(attempt, user, signal)
        const response = await (type === 'history'
          ? request(host, attempt.token, path + query(fields), { signal })
          : request(host, attempt.token, path, {
              signal,
              method: 'POST',
              body,
            }))
        return await response.json()
      } catch (error) {
        if (breaksLink(error)) attempt.fail(error)
        throw error instanceof HoldfastError ? error : disconnected()
      }
    },
  }
}

/** Turns the text of a stream into a sink's frames. The server's last words are thrown. */
function createFeed(sink: Sink, signal: AbortSignal) {
  let head: number | undefined
  const parser = createParser({
    onEvent({ event: name, data }) {
      // The sink may have moved its cursor in the middle of a chunk.
      if (signal.aborted) return
      if (name === 'session-event') {
        const event: SessionEvent = JSON.parse(data)
        head = event.seq
        sink.receive({ type: 'events', events: [event] })
      } else if (name === 'ack' || name === 'reset' || name === 'session' || name === 'relist') {
        head = undefined
        sink.receive({ ...JSON.parse(data), type: name })
      } else if (name === 'session-error') {
        throw refusal(JSON.parse(data))
      }
    },
    onComment: () => signal.aborted || sink.receive({ type: 'pong', head }),
  })
  return parser.feed
}
