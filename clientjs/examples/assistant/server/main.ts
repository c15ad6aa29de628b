// The one Node process: the hook and webhooks, the agent, the page's API, and the page.
import { createReceiver } from '@holdfast/client/server'
import { serve } from '@hono/node-server'
import { serveStatic } from '@hono/node-server/serve-static'
import { Hono } from 'hono'
import { bodyLimit } from 'hono/body-limit'
import { secureHeaders } from 'hono/secure-headers'
import { agent } from './agent.js'
import { api } from './api.js'
import { addUsage, usageThisMonth } from './db.js'
import { appUrl, port, secrets, userNamed } from './settings.js'

const receiver = createReceiver({
  secret: secrets.hook,
  onRunEnded: addUsage,
  onPrompt({ user, files, sessionMetadata }) {
    const { tenant } = userNamed(user)
    // The AI SDK would fetch such a file, from inside your network.
    if (files.some((file) => file.url)) return { refuse: { code: 'link', message: 'Upload the file.' } }
    if (sessionMetadata['admin.person']) return { agent: null }
    if (usageThisMonth(tenant.name).total >= tenant.monthlyTokens) {
      return { refuse: { code: 'quota', message: `${tenant.name} has used up this month’s tokens.` } }
    }
    return { system: tenant.system }
  },
})

const app = new Hono()
  .use(secureHeaders())
  .post('/agent', (c) => agent(c.req.raw))
  .use(bodyLimit({ maxSize: 16 * 1024 * 1024 }))
  .post('/holdfast', (c) => receiver(c.req.raw))
  .route('/api', api)
  .use(serveStatic({ root: 'dist' }))

serve({ fetch: app.fetch, hostname: '127.0.0.1', port }, () => console.log(`Open ${appUrl}`))
