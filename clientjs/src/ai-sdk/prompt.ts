import type { UIMessage } from 'ai'
import { HoldfastError } from '../errors.js'
import type { PromptOptions } from '../protocol.js'
import type { Session } from '../session.js'
import { newRunId } from './messages.js'

/** Sends a user's message as a prompt, under a new runId that leads back to it. */
export async function sendPrompt(session: Session, message: UIMessage, options: PromptOptions) {
  if (message.parts.some((part) => part.type === 'file')) {
    throw new HoldfastError('bad_frame', 'a prompt is text: upload files yourself, and name them in `body`')
  }
  const text = message.parts.flatMap((part) => (part.type === 'text' ? part.text : [])).join('\n\n')
  return session.prompt(text, { ...options, runId: newRunId(message.id), metadata: message.metadata })
}
