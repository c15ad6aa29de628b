// Builds the page, and keeps the two services running. In production, your platform does this.
import { spawn } from 'node:child_process'
import { build } from 'esbuild'
import { appUrl, dataDir, holdfastUrl, secrets, users } from './server/settings.js'

const stopping = new AbortController()
for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.once(signal, () => stopping.abort())

/** Starts a service again when it is killed. One that exits by itself, as when its port is taken, ends both. */
function keepRunning(name: string, command: string, args: string[], env: NodeJS.ProcessEnv): void {
  const child = spawn(command, args, { env, stdio: 'inherit', signal: stopping.signal })
  console.log(`${name} has the pid ${child.pid}.`)
  child.on('error', (error) => stopping.signal.aborted || console.error(error.message))
  child.on('close', (code) => {
    if (stopping.signal.aborted) return
    if (code === null) return keepRunning(name, command, args, env)
    process.exitCode = 1
    stopping.abort()
  })
}

const entryPoints = ['page/index.html', 'page/main.tsx', 'page/style.css']
const loader = { '.html': 'copy' } as const
await build({ entryPoints, loader, outdir: 'dist', bundle: true, format: 'esm', jsx: 'automatic' })

for (const { name, isSupport, password } of users) {
  console.log(`Log in as ${name} (${isSupport ? 'support' : 'a member'}) with the password ${password}`)
}
keepRunning('The app', process.execPath, ['--import', 'tsx', 'server/main.ts'], process.env)
keepRunning('Holdfast', process.argv[2] ?? 'holdfast', ['serve', '--agents', 'agents.json'], {
  HOLDFAST_LISTEN: new URL(holdfastUrl).host,
  HOLDFAST_STORE: `${dataDir}/holdfast`,
  HOLDFAST_DRAIN: '1s',
  HOLDFAST_ALLOW_ORIGIN: appUrl,
  HOLDFAST_HOOK_URL: `${appUrl}/holdfast`,
  HOLDFAST_WEBHOOK_URL: `${appUrl}/holdfast`,
  HOLDFAST_HOOK_SECRET: secrets.hook,
  HOLDFAST_JWT_SECRET: secrets.jwt,
  PATH: process.env.PATH,
  // These two are for agents.json.
  URL: `${appUrl}/agent`,
  KEY: secrets.agent,
})
