import { byId } from './dom.js'

/** A side panel: open from the start where it fits, and a drawer over the conversation where it does not. */
export function createPanel(id: string, role: string, fitsFromPx: number, onOpen?: () => void) {
  const panel = byId(id)
  const toggle = byId(`toggle-${id}`)
  const close = byId(`close-${id}`)
  const fits = matchMedia(`(min-width: ${fitsFromPx}px)`)

  function show(open: boolean) {
    const hadFocus = panel.contains(document.activeElement)
    panel.hidden = !open
    toggle.ariaExpanded = `${open}`
    panel.classList.toggle('drawer', !fits.matches)
    panel.role = fits.matches ? role : 'dialog'
    panel.ariaModal = fits.matches ? null : 'true'
    // What lies under a drawer is out of the keyboard's reach too.
    ;(document.querySelector('main') as HTMLElement).inert = !!document.querySelector('.drawer:not([hidden])')
    if (open) onOpen?.()
    if (open && !fits.matches) close.focus()
    else if (!open && hadFocus) toggle.focus()
  }

  const dismiss = () => fits.matches || show(false)
  toggle.onclick = () => show(!!panel.hidden)
  close.onclick = () => show(false)
  panel.onkeydown = (event) => {
    if (event.key === 'Escape') dismiss()
  }
  document.body.addEventListener('click', (event) => event.target === document.body && dismiss())
  fits.onchange = () => show(fits.matches)
  show(fits.matches)
  return { dismiss }
}
