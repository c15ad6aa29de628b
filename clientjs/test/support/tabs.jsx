import { createClient } from '@holdfast/client'
import { useChat } from '@holdfast/client/ai-sdk/react'
import { StrictMode } from 'react'
import { flushSync } from 'react-dom'
import { createRoot } from 'react-dom/client'
import WebSocket from 'ws'

function Page({ tab, use, options }) {
  tab.now = use({ client: tab.client, ...options })
  tab.first ??= tab.now
}

/** Renders a hook as a page would. `tab.now` is what it last gave, and `tab.first` what it first gave. */
export function openTab(clientOptions, use, options) {
  const client = createClient({ WebSocket, ...clientOptions })
  const root = createRoot(document.createElement('div'))
  const tab = {
    client,
    /** Renders it again with other options. */
    show(changes) {
      flushSync(() =>
        root.render(
          <StrictMode>
            <Page tab={tab} use={use} options={{ ...options, ...changes }} />
          </StrictMode>,
        ),
      )
    },
    close() {
      root.unmount()
      client.close()
    },
  }
  tab.show()
  return tab
}

export const openChat = (clientOptions, options) => openTab(clientOptions, useChat, options)

export const textOf = (message) =>
  message.parts.map((part) => (part.type === 'text' ? part.text : '')).join('')
export const promptsOf = ({ messages }) => messages.filter(({ role }) => role === 'user').map(textOf)
export const partsOf = ({ messages }) => messages.flatMap(({ parts }) => parts)
export const asking = (chat) => partsOf(chat).filter(({ state }) => state === 'approval-requested')
