import type { UIMessage } from 'ai'
import type { PromptOptions } from '../protocol.js'
import type { Session } from '../session.js'
import { filesOf } from './files.js'
import { newRunId } from './messages.js'

/** Sends a user's message as a prompt, under a new runId that leads back to it. The session must be one `withFiles`. */
export async function sendPrompt(session: Session, message: UIMessage, options: PromptOptions) {
  const text = message.parts.flatMap((part) => (part.type === 'text' ? part.text : [])).join('\n\n')
  return session.prompt(text, {
    files: filesOf(message),
    ...options,
    runId: newRunId(message.id),
    metadata: message.metadata,
  })
}
