import {
  createClient,
  createSessionList,
  createSessions,
  installPlugin,
  type Snapshot,
  socketLink,
} from '@holdfast/client'
import { createFiles } from '@holdfast/client/files'
import { tabsLink } from '@holdfast/client/tabs'
import { declareSlots } from './binding.js'
import { openComposer } from './composer.js'
import { byId, h, type IconName, icon, setBadge } from './dom.js'
import { createDrafts } from './drafts.js'
import { createEventPanel } from './events.js'
import { createLogin } from './login.js'
import { createOperator } from './operator.js'
import { createPanel } from './panels.js'
import { createProblems } from './problems.js'
import { linkTo } from './rows.js'
import { createSidebar } from './sidebar.js'
import { openTranscript } from './transcript.js'
import { approvals } from './views/approval.js'
import { cards } from './views/cards.js'
import { drawFile, fileNodes } from './views/files.js'
import { messages } from './views/messages.js'
import { readFile } from './views/read-file.js'

/** How long "Drop connection" stays away: long enough to see the answer go on without the page. */
const dropMs = 2000
const connectionLabels = {
  connecting: 'Connecting',
  open: 'Live',
  reconnecting: 'Reconnecting',
  closed: 'Closed',
}
const samples = {
  'What do the notes say?': 'A reply with a tool call',
  '/stream 600 30': 'Twenty seconds of tokens',
  '/approve': 'A tool that asks first',
  '/browser': 'A tool that runs in this page',
  '/plan': 'A plan and a sub-agent',
}

const settings = new URLSearchParams(location.search)
/** The space that an admin has opened. */
const space = settings.get('space') ?? undefined
let page:
  | { sessionId: string; control: AbortController; composer: ReturnType<typeof openComposer> }
  | undefined
let dropped: Promise<unknown> | undefined
let greeted = false

// A new page is the surest way to show nothing of the last user.
const login = createLogin(() => page && location.reload())
const drafts = createDrafts(login.user, space)
const problems = createProblems()
const { report } = problems
const events = createEventPanel()
const client = createClient({
  url: './',
  space,
  token: async () => {
    await dropped
    return login.token()
  },
  storage: localStorage,
  link: settings.get('link') === 'tabs' ? tabsLink() : socketLink,
  onEvent: (event) => event.sessionId === page?.sessionId && events.add(event),
})
const sessions = createSessions({ url: './', token: login.token, space })
const files = createFiles(client)
const sessionList = createSessionList(client)
const sidebar = createSidebar(sessionList, sessions, report, (sessionId) => {
  drafts.update(sessionId, { text: '', edit: undefined })
  if (sessionId === page?.sessionId) location.hash = ''
})
const drawer = createPanel('sidebar', 'navigation', 860)
createPanel('events', 'complementary', 1240, events.draw)

const slots = declareSlots()
const actions: Parameters<typeof messages>[0] = {
  drawFile: drawFile(files, report),
  edit: (node) => page?.composer.edit(node),
  regenerate: (node) => page?.composer.regenerate(node),
  fork: (session, at) =>
    sessions.fork(session.id, at).then(({ sessionId }) => location.assign(linkTo(sessionId)), report),
}
for (const plugin of [messages(actions), cards(slots), fileNodes(actions.drawFile), approvals, readFile])
  installPlugin(slots, plugin)

/** Opens the session that the address bar names, or else the one that a share link is for, or a new one. */
function route() {
  login.readFragment()
  const named = new URLSearchParams(location.hash.slice(1)).get('session')
  const sessionId = named || login.sessions?.[0] || drafts.newSessionId()
  if (!named) history.replaceState(null, '', linkTo(sessionId))
  drawer.dismiss()
  if (sessionId === page?.sessionId) return

  page?.control.abort()
  const control = new AbortController()
  const session = client.session(sessionId, { window: Number(settings.get('window')) || undefined })
  const composer = openComposer(session, control.signal, {
    drafts,
    files,
    report,
    askIfRefused: login.askIfRefused,
  })
  const transcript = openTranscript(session, slots, control.signal, report)
  page = { sessionId, control, composer }
  events.open(session)
  sidebar.select(sessionId)
  report()

  function render(snapshot: Snapshot) {
    const { connection } = snapshot
    composer.render(snapshot)
    events.render(snapshot)
    const signedOut = snapshot.error?.code === 'unauthorized'
    setBadge(byId('connection'), connection, signedOut ? 'Signed out' : connectionLabels[connection])
    // What was sent with no token is nobody's, so a sign-in would leave it behind.
    if (signedOut && !login.token()) composer.takeBack(snapshot)
    problems.render(snapshot)
    transcript(snapshot)
    login.render(snapshot)
    if (connection === 'open' && !greeted) greet()
  }
  control.signal.addEventListener('abort', session.subscribe(render))
  render(session.getSnapshot())
  if (matchMedia('(hover: hover)').matches) byId('prompt').focus()
}

/** Fits the page to what the server offers and the token allows. If that fails, the next snapshot tries again. */
async function greet() {
  greeted = true
  const token = login.token()
  const hello = await fetch('api/hello', { headers: token ? { authorization: `Bearer ${token}` } : {} })
    .then((response) => (response.ok ? response.json() : undefined))
    .catch(() => undefined)
  greeted = !!hello
  if (!hello) return
  document.body.classList.toggle('read-only', hello.access === 'read')
  if (hello.access === 'admin') sessionList.subscribe(createOperator(sessions, space, report).refresh)
  offerAgents(hello)
}

/** Offers a choice of agents, and the demo agent's commands, which would be nonsense to a real one. */
function offerAgents(hello: { agent: string; agents: string[] }) {
  if (hello.agents.length > 1) {
    byId('agent').append(...hello.agents.map((name: string) => new Option(name)))
    byId('agent').hidden = false
  }
  if (hello.agent !== 'demo') return
  for (const [text, about] of Object.entries(samples)) {
    const onclick = () => page?.composer.send(text)
    byId('samples').append(
      h('button', { type: 'button', onclick }, h('span', 'name', text), h('span', 'note', about)),
    )
  }
}

for (const button of document.querySelectorAll<HTMLElement>('[data-icon]')) {
  button.prepend(icon(button.dataset.icon as IconName))
}
byId('new-session').onclick = () => {
  location.hash = ''
}
byId('sessions').onclick = (event) => (event.target as Element).closest('a') && drawer.dismiss()
byId('drop').onclick = () => {
  dropped = new Promise((resolve) => setTimeout(resolve, dropMs))
  client.reconnect()
}
// By the second click of a double click, another run's button may lie under the pointer.
addEventListener(
  'click',
  (event) => {
    if (
      event.detail < 2 ||
      !(event.target as Element).closest('#scroller button, #composer button, dialog button')
    )
      return
    event.preventDefault()
    event.stopPropagation()
  },
  { capture: true },
)
document.body.classList.toggle('named-only', !!login.sessions)
addEventListener('hashchange', route)
route()
