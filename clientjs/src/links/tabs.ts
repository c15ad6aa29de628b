import { disconnected, HoldfastError, refusal } from '../errors.js'
import { greet } from '../http.js'
import { claimsOf } from '../ids.js'
import { type Attempt, createDialer } from './dialer.js'
import { type Group, joinGroup } from './group.js'
import type { Notice } from './leader.js'
import { createSinks, type LinkFactory, userOf } from './link.js'
import { socketLink } from './socket.js'

/**
 * Makes a link on which all of a user's tabs share one connection, made by `via`. Pass it as
 * `createClient({ url, link: tabsLink() })`. It needs Web Locks, which a page has on HTTPS and localhost.
 */
export function tabsLink(via: LinkFactory = socketLink): LinkFactory {
  return (host) => {
    let group: Group | undefined
    /** The attempt that waits for the leader's connection or, once `line` is set, uses it. */
    let current: { attempt: Attempt; user: string; line?: string } | undefined
    const answers = new Map<number, { resolve(ack: never): void; reject(error: unknown): void }>()
    let lastId = 0
    const { sinks, attach, resumeAll } = createSinks(
      (sessionId, sink) => current?.line && group?.ask({ type: 'resume', sessionId, cursor: sink.cursor() }),
      (sessionId) => group?.ask({ type: 'leave', sessionId }),
    )

    function hear(notice: Notice, term: number) {
      if (!current) return
      if (notice.type === 'frame') {
        if (current.line) sinks.get(notice.sessionId)?.receive(notice.frame)
      } else if (notice.type === 'answer') {
        const answer = answers.get(notice.id)
        answers.delete(notice.id)
        if (notice.error) answer?.reject(refusal(notice.error))
        else answer?.resolve(notice.ack as never)
      } else {
        const line = notice.line === undefined ? undefined : `${term} ${notice.line}`
        if (current.line ? line !== current.line : notice.error) {
          current.attempt.fail(notice.error && refusal(notice.error))
        } else if (line && !current.line) {
          current.line = line
          current.attempt.opened(current.user)
          resumeAll()
        }
      }
    }

    function leaveGroup() {
      group?.leave()
      group = undefined
    }

    async function dial(attempt: Attempt) {
      if (!globalThis.navigator?.locks) {
        throw new HoldfastError(
          'bad_options',
          'tabsLink needs Web Locks: serve the page over HTTPS or on localhost',
        )
      }
      // Each tab proves its own login, and shares only with tabs of the same user and rights.
      const hello = await greet(host, attempt).catch((error) => {
        if (error.code === 'unauthorized') leaveGroup()
        throw error
      })
      if (attempt.signal.aborted) return
      const user = userOf(hello)
      const name = `holdfast 2 ${host.base()} ${user} ${JSON.stringify(claimsOf(attempt.token)?.holdfast)}`
      if (group?.name !== name) {
        leaveGroup()
        group = joinGroup(name, user, host, via, {
          hear,
          expelled(error) {
            group = undefined
            current?.attempt.fail(error)
          },
        })
      }
      current = { attempt, user }
      attempt.signal.onabort = () => {
        current = undefined
        for (const answer of answers.values()) answer.reject(disconnected())
        answers.clear()
      }
      group.ask({ type: 'ping' })
    }

    const dialer = createDialer(
      {
        ...host,
        onState(state) {
          if (state.connection === 'closed') leaveGroup()
          host.onState(state)
        },
      },
      dial,
    )

    return {
      attach,
      close: dialer.close,
      connect() {
        dialer.connect()
        group?.reconnect()
      },
      send: (command) =>
        new Promise((resolve, reject) => {
          if (!current?.line) throw disconnected()
          answers.set(++lastId, { resolve, reject })
          group?.ask({ type: 'send', id: lastId, command })
        }),
    }
  }
}
