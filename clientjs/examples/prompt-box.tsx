/** A text box with Send, and Stop while `onStop` is given. */
export function PromptBox({ onSend, onStop }: { onSend(text: string): void; onStop?(): void }) {
  return (
    <form
      onSubmit={(event) => {
        event.preventDefault()
        onSend(new FormData(event.currentTarget).get('text') as string)
        event.currentTarget.reset()
      }}
    >
      <input
        name="text"
        aria-label="Prompt"
        placeholder="Try anything, /approve or /stream 300 30"
        required
      />
      <button type="submit">Send</button>
      {onStop && (
        <button type="button" onClick={onStop}>
          Stop
        </button>
      )}
    </form>
  )
}
