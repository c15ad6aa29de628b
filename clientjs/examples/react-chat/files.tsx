import type { FileRef, Session, WaitingPrompt } from '@holdfast/client'
import { createFiles } from '@holdfast/client/files'
import { useClient } from '@holdfast/client/react'
import { useEffect, useState } from 'react'
import { Attachment } from '../shared/cards.js'

/** A file of a session. One that the server holds needs the user's login, so it is fetched and not linked to. */
export function SessionFile({ session, file }: { session: Session; file: FileRef }) {
  const client = useClient()
  const [url, setUrl] = useState(file.url)
  useEffect(() => {
    if (!file.fileId) return
    const control = new AbortController()
    createFiles(client)
      .download(session.id, file.fileId, control.signal)
      .then((blob) => {
        const made = URL.createObjectURL(blob)
        control.signal.onabort = () => URL.revokeObjectURL(made)
        setUrl(made)
      })
      .catch(() => {}) // Its name still shows.
    return () => control.abort()
  }, [client, session, file.fileId])
  return <Attachment {...file} url={url} />
}

/** A user's words and files. */
export const Prompt = ({ session, prompt }: { session: Session; prompt: WaitingPrompt }) => (
  <p className="user">
    {prompt.files?.map((file) => (
      <SessionFile key={file.fileId ?? file.url} session={session} file={file} />
    ))}
    {prompt.text}
  </p>
)
