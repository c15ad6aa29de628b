import type { UIMessage } from 'ai'
import { type FileSession, filesOf } from './files.js'
import { newRunId } from './messages.js'
import type { UploadingOptions } from './uploads.js'

/** Sends a user's message as a prompt, under a new runId that leads back to it. */
export async function sendPrompt(session: FileSession, message: UIMessage, options: UploadingOptions) {
  const text = message.parts.flatMap((part) => (part.type === 'text' ? part.text : [])).join('\n\n')
  return session.prompt(text, {
    files: filesOf(message),
    ...options,
    runId: newRunId(message.id),
    metadata: message.metadata,
  })
}
