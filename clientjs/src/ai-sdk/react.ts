'use client'

import type { ChatStatus, UIMessage } from 'ai'
import { useEffect, useInsertionEffect, useMemo, useState, useSyncExternalStore } from 'react'
import type { Client } from '../client.js'
import { guard } from '../errors.js'
import type { SessionOptions } from '../log.js'
import type { ToolDeclaration } from '../protocol.js'
import type { Session, Snapshot } from '../session.js'
import { type ChatActions, createActions } from './actions.js'
import { withFiles } from './files.js'
import { failureOf, type Listeners, reportNews } from './news.js'
import { stateOf, type Waiting } from './state.js'
import { handleCalls, type ToolHandling } from './tools.js'

/** The options of `useChat`. The latest callbacks are the ones that are called. */
export interface UseChatOptions<Message extends UIMessage = UIMessage>
  extends SessionOptions,
    Listeners<Message>,
    ToolHandling<Message> {
  client: Client
  /** The session's id. */
  id: string
  /** Who answers. `sendMessage(message, { metadata: { agent } })` wins over it. */
  agent?: string
  /** Each prompt's `context`. A request's `body` is merged over it. */
  body?: object
  /** The page's tools, which each prompt declares. An AI SDK route's tools without `execute` need no declaring. */
  tools?: readonly ToolDeclaration[]
}

/** What `useChat` gives. */
export interface UseChatHelpers<Message extends UIMessage = UIMessage> extends ChatActions<Message> {
  id: string
  /** The conversation, and then the prompts that wait. A message that did not change keeps its identity. */
  messages: Message[]
  status: ChatStatus
  /** A refusal, or why the latest run failed. An outage is none: see the snapshot's `connection`. */
  error: Error | undefined
  clearError(): void
  /** The prompts that have not begun to run, by their messages' ids. */
  waiting: ReadonlyMap<string, Waiting>
  /** Where edits replaced earlier turns: by a message's id, a `before` for `sessions.fork` for each version. */
  replaced: ReadonlyMap<string, readonly number[]>
  /** By a message's id, the user who sent it or the author of one that was written in. No user can forge it. */
  authors: ReadonlyMap<string, string>
  /** What all of this was made from. */
  snapshot: Snapshot
}

/** The command was withdrawn, or stays stored for its user. */
const noRefusals = ['cancelled', 'closed', 'user_changed']

/** The `useChat` of the AI SDK, with no copy of the conversation: it draws the session's view. */
export function useChat<Message extends UIMessage = UIMessage>(
  given: UseChatOptions<Message>,
): UseChatHelpers<Message> {
  const options = given as unknown as UseChatOptions
  const { client } = options
  const plain = client.session(options.id, options)
  const session = useMemo(() => withFiles(client, plain), [client, plain])
  const snapshot = useSyncExternalStore(session.subscribe, session.getSnapshot, session.getServerSnapshot)
  // The options are new at each render, and only this much of them says which calls the user must answer.
  const handling = `${!!options.onToolCall} ${options.manualTools}`
  // biome-ignore lint/correctness/useExhaustiveDependencies: handling stands for the options
  const state = useMemo(() => stateOf(snapshot, options), [snapshot, handling])

  const { run, epoch } = snapshot
  const [refusal, setRefusal] = useState<{ session: Session; epoch: number; error: Error }>()
  const [cleared, setCleared] = useState<Error[]>([])
  const failure = useMemo(() => (run?.status === 'failed' ? failureOf(run) : undefined), [run])
  const errors = [
    refusal?.session === session && refusal.epoch === epoch && refusal.error,
    snapshot.error?.code !== 'unavailable' && snapshot.error,
    !state.current && failure,
  ].filter((error) => error instanceof Error)
  const error = errors.find((each) => !cleared.includes(each))

  // One for each session: what ends after the page has gone on to another chat is not for that one's callbacks.
  // biome-ignore lint/correctness/useExhaustiveDependencies: the effect below keeps it up to date
  const latest = useMemo(() => ({ session, options, state, errors }), [session])
  // Before any other effect, since a child's may send a message.
  useInsertionEffect(() => {
    Object.assign(latest, { options, state, errors })
  })

  const actions = useMemo(() => {
    const { session } = latest
    async function attempt(action: () => Promise<unknown>, typed?: UIMessage) {
      setRefusal(undefined)
      try {
        await action()
      } catch (cause) {
        const error = cause as Error & { code: string }
        if (noRefusals.includes(error.code)) return
        setRefusal({ session, epoch: session.getSnapshot().epoch, error })
        guard(() => latest.options.onError?.(error))
        if (typed) guard(() => latest.options.onRefused?.(typed, error))
      }
    }
    return {
      ...createActions(session, {
        shown: () => latest.state,
        promptOptions() {
          const { agent, tools, body } = latest.options
          return { agent, tools, context: body }
        },
        attempt,
      }),
      clearError: () => setCleared(latest.errors),
    }
  }, [latest])

  useEffect(() => reportNews(latest.session, () => latest.options), [latest])

  // biome-ignore lint/correctness/useExhaustiveDependencies: a new handler may want a call that already waits
  useEffect(() => handleCalls(latest.session, () => latest.options), [latest, handling])

  const { messages, waiting, replaced, authors } = state
  const status = error && !state.current ? 'error' : state.status
  const helpers: UseChatHelpers = {
    ...actions,
    id: session.id,
    messages,
    status,
    error,
    waiting,
    replaced,
    authors,
    snapshot,
  }
  return helpers as unknown as UseChatHelpers<Message>
}
