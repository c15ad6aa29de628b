// Serves the route with no framework.
import { env } from 'node:process'
import { serve } from '@hono/node-server'
import { POST } from './route.js'

serve({ fetch: POST, hostname: '127.0.0.1', port: Number(env.PORT ?? 3000) }, ({ port }) =>
  console.log(`Listening on http://127.0.0.1:${port}`),
)
