import { disconnected, HoldfastError, refusal, tokenRequired } from '../errors.js'
import { inSpace } from '../options.js'
import type { Hello, SessionFrame } from '../protocol.js'
import { type Attempt, createDialer } from './dialer.js'
import { createSinks, type LinkFactory, listId, userOf } from './link.js'

/** How long a socket has to answer after the page wakes or the network changes. */
const probeMs = 3_000

type Answer = SessionFrame & { sub?: string; space?: string; expiresAt?: number }
type Frame = (Answer | Hello) & { id?: string; sessionId?: string; heads?: Record<string, number> }
/**
 * Sends a frame. `answer` gets nothing if the socket is lost first. It is a callback because a
 * resume's ack must be seen before the frames behind it, which a promise would let overtake.
 */
type Ask = (frame: object, answer?: (frame?: Answer) => void) => void

/** The default link: one WebSocket for all sessions. */
export const socketLink: LinkFactory = (host) => {
  /** Set while a socket is open and authenticated. */
  let ask: Ask | undefined
  const leave = (sessionId: string) =>
    ask?.(sessionId === listId ? { type: 'unwatch' } : { type: 'leave', sessionId })
  const { sinks, attach, resumeAll } = createSinks(
    (sessionId, sink) =>
      ask?.(
        sessionId === listId ? { type: 'watch' } : { type: 'resume', sessionId, ...sink.cursor() },
        (answer) => {
          if (answer && sinks.get(sessionId) === sink) sink.receive(answer)
        },
      ),
    leave,
  )

  function dial(attempt: Attempt) {
    const { signal, fail } = attempt
    const Socket = host.WebSocket ?? globalThis.WebSocket
    if (!Socket)
      throw new HoldfastError('bad_options', "no WebSocket here: pass the one from 'ws' as an option")
    const socket = new Socket(inSpace(`ws${host.base().slice(4)}ws`, host.space), 'holdfast.v1') as WebSocket
    const answers = new Map<string | undefined, (frame?: Answer) => void>()
    let lastId = 0
    let frameBytes = Infinity
    let expiresAt: number | undefined
    let heard = true
    let unsent = 0
    let timer: ReturnType<typeof setTimeout> | undefined

    const send: Ask = (frame, answer) => {
      const id = `${++lastId}`
      const text = JSON.stringify({ ...frame, id })
      // The server would close the socket, and the outbox would send the frame again for ever.
      if (text.length * 3 > frameBytes && new Blob([text]).size > frameBytes) {
        const message = `the command is over ${frameBytes} bytes`
        return answer?.({ type: 'error', code: 'too_large', message, retry: false })
      }
      if (answer) answers.set(id, answer)
      socket.send(text)
    }

    function authenticate(token: string | undefined) {
      send({ type: 'auth', token }, (answer) => {
        if (answer?.type !== 'ack') return fail(answer && refusal(answer as never))
        expiresAt = answer.expiresAt
        if (!ask) open(answer as never)
      })
    }

    function open(identity: Partial<Hello>) {
      ask = send
      timer = setTimeout(beat, host.heartbeatMs)
      attempt.opened(userOf(identity))
      resumeAll()
    }

    function ping(patience: number) {
      heard = false
      clearTimeout(timer)
      timer = setTimeout(beat, patience)
      send({ type: 'ping' })
      unsent = socket.bufferedAmount
    }

    async function beat() {
      // A ping can sit behind a large upload, so bytes that leave count as life too.
      const uploading = socket.bufferedAmount > 0 && socket.bufferedAmount < unsent
      if (!heard && !uploading) return fail()
      ping(host.heartbeatMs)
      if (host.renewable && expiresAt && expiresAt < Date.now() + 3 * host.heartbeatMs) {
        // If this fails the socket lives until the token expires, and the next attempt reports why.
        const token = await host.token(true).catch(() => undefined)
        if (token && !signal.aborted) authenticate(token)
      }
    }

    function receive(frame: Frame) {
      const answer = answers.get(frame.id)
      answers.delete(frame.id)
      if (frame.type === 'hello') {
        frameBytes = frame.limits.frameBytes
        if (attempt.token && frame.auth !== 'none') authenticate(attempt.token)
        else if (frame.auth === 'required') fail(tokenRequired())
        else {
          // The server ignores it, but can then tell its operator that no login is set up.
          if (attempt.token) send({ type: 'auth', token: attempt.token })
          open(frame)
        }
      } else if (answer) {
        answer(frame)
      } else if (frame.type === 'pong') {
        for (const [sessionId, sink] of sinks) sink.receive({ type: 'pong', head: frame.heads?.[sessionId] })
      } else if (frame.type === 'session' || frame.type === 'relist') {
        sinks.get(listId)?.receive(frame)
      } else if (frame.sessionId && !frame.id) {
        sinks.get(frame.sessionId)?.receive(frame)
      } else if (frame.type === 'error' && !frame.id) {
        fail(refusal(frame))
      }
    }

    attempt.probe = () => ping(probeMs)
    socket.onerror = socket.onclose = () => fail()
    socket.onmessage = ({ data }) => {
      if (signal.aborted) return
      heard = true
      try {
        receive(JSON.parse(data))
      } catch (error) {
        fail(error)
      }
    }
    signal.onabort = () => {
      ask = undefined
      clearTimeout(timer)
      socket.close()
      for (const answer of answers.values()) answer()
    }
  }

  return {
    ...createDialer(host, dial),
    attach,
    send: (command) =>
      new Promise((resolve, reject) => {
        if (!ask) throw disconnected()
        ask(command, (answer) => {
          if (!answer) return reject(disconnected())
          if (answer.type === 'error') return reject(refusal(answer))
          // A prompt attaches the socket to its session, whether or not anybody here reads it.
          if (command.type === 'prompt' && !sinks.has(command.sessionId)) leave(command.sessionId)
          resolve(answer as never)
        })
      }),
  }
}
