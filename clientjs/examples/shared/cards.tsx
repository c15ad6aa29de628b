import type { PlanStep } from '@holdfast/client'
import { isPicture } from '@holdfast/client/files'
import { memo, type ReactNode, useState } from 'react'
import Markdown from 'react-markdown'

// react-markdown shows HTML as text and drops javascript: links. Images are left out as well, since a
// prompt injection could use one to send the conversation to another server with no click.
export const Answer = memo(({ text }: { text: string }) => (
  <Markdown disallowedElements={['img']}>{text}</Markdown>
))

export const Reasoning = ({ text }: { text: string }) => (
  <details className="muted">
    <summary>Reasoning</summary>
    <pre>{text}</pre>
  </details>
)

export const Json = ({ value }: { value: unknown }) =>
  value !== undefined && <pre>{typeof value === 'string' ? value : JSON.stringify(value, null, 2)}</pre>

export const Card = ({ name, status, children }: { name: string; status?: string; children?: ReactNode }) => (
  <div className="card">
    <b>{name}</b> <span className="muted">{status}</span>
    {children}
  </div>
)

export const Plan = ({ steps }: { steps: readonly PlanStep[] }) => (
  <Card name="Plan">
    <ol>
      {steps.map(({ text, status }, at) => (
        // biome-ignore lint/suspicious/noArrayIndexKey: a step has no id
        <li key={at}>
          {text} <span className="muted">{status.replace('_', ' ')}</span>
        </li>
      ))}
    </ol>
  </Card>
)

export const Source = ({ url = '', title }: { url?: string; title?: string }) => (
  <p className="muted">Source: {/^https?:/i.test(url) ? <a href={url}>{title || url}</a> : title || url}</p>
)

/** Only a picture that the page holds is shown. One on another server could leak the conversation. */
export function Attachment({
  url = '',
  mediaType,
  name = mediaType,
}: {
  url?: string
  mediaType?: string
  name?: string
}) {
  const held = /^(data|blob):/.test(url)
  if (held && isPicture({ mediaType })) return <img src={url} alt={name} />
  return (
    <span className="attachment">
      {held || url.startsWith('https:') ? (
        <a href={url} download={name}>
          {name}
        </a>
      ) : (
        name
      )}
    </span>
  )
}

/** What is said below a prompt that has not begun to run. */
export const Waiting = ({ queued, onWithdraw }: { queued: boolean; onWithdraw(): void }) => (
  <p className="waiting">
    <span className="muted">{queued ? 'Queued' : 'Sending…'}</span>{' '}
    <button type="button" onClick={(event) => event.detail < 2 && onWithdraw()}>
      Withdraw
    </button>
  </p>
)

interface QuestionProps {
  prompt?: string
  /** Asks for a value with the yes. A real page would make a form of it. */
  schema?: unknown
  onAnswer(approved: boolean, value?: unknown): unknown
}

/** An approval that is open. */
export function Question({ prompt, schema, onAnswer }: QuestionProps) {
  const [json, setJson] = useState('')
  const [problem, setProblem] = useState<string>()
  async function answer(approved: boolean) {
    try {
      await onAnswer(approved, approved && schema ? JSON.parse(json) : undefined)
    } catch (error) {
      setProblem((error as Error).message)
    }
  }
  return (
    <>
      <p>{prompt ?? 'Allow this?'}</p>
      {schema !== undefined && (
        <label>
          A value, as JSON, that fits <code>{JSON.stringify(schema)}</code>
          <textarea value={json} onChange={(event) => setJson(event.target.value)} />
        </label>
      )}
      <p role="alert">{problem}</p>
      <button type="button" onClick={() => answer(true)}>
        Approve
      </button>{' '}
      <button type="button" onClick={() => answer(false)}>
        Deny
      </button>
    </>
  )
}
