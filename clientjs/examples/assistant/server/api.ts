// What the page calls: the login, tokens for Holdfast, the usage, and support's messages.
import { createSessions } from '@holdfast/client'
import { signToken } from '@holdfast/client/server'
import { zValidator } from '@hono/zod-validator'
import { type Context, Hono } from 'hono'
import { HTTPException } from 'hono/http-exception'
import { jwt, sign } from 'hono/jwt'
import { timingSafeEqual } from 'hono/utils/buffer'
import { z } from 'zod'
import { usageThisMonth } from './db.js'
import { holdfastUrl, secrets, type User, userNamed, users } from './settings.js'

const login = z.object({ name: z.string(), password: z.string() })
const note = z.object({ sessionId: z.string(), text: z.string().min(1), handBack: z.boolean() })

const userOf = (c: Context): User => userNamed((c.get('jwtPayload') as { sub: string }).sub)

/** Whose chats a user may open: their own, or for support, those of their tenant's members. */
function ownersFor(user: User): string[] {
  if (!user.isSupport) return [user.name]
  return users.filter((each) => each.tenant === user.tenant && !each.isSupport).map(({ name }) => name)
}

/** Tenants are kept apart here: each token for Holdfast names a space that has passed this check. */
function spaceOf(user: User, owner: string): string {
  if (!ownersFor(user).includes(owner)) throw new HTTPException(403)
  return `user:${owner}`
}

export const api = new Hono()
  .post('/login', zValidator('json', login), async (c) => {
    const { name, password } = c.req.valid('json')
    const user = users.find((each) => each.name === name)
    if (!user || !(await timingSafeEqual(password, user.password))) throw new HTTPException(401)
    return c.text(await sign({ sub: name, exp: Math.floor(Date.now() / 1000) + 12 * 3600 }, secrets.login))
  })
  .use(jwt({ secret: secrets.login, alg: 'HS256' }))
  .get('/me', (c) => {
    const user = userOf(c)
    const { name, tenant, isSupport } = user
    return c.json({ name, tenant: tenant.name, isSupport, owners: ownersFor(user), holdfastUrl })
  })
  .get('/usage', (c) => {
    const { tenant } = userOf(c)
    return c.json({ ...usageThisMonth(tenant.name), quota: tenant.monthlyTokens })
  })
  .post('/token/:owner', async (c) => {
    const user = userOf(c)
    const space = spaceOf(user, c.req.param('owner'))
    const access = user.isSupport ? 'read' : 'write'
    return c.text(await signToken({ secret: secrets.jwt, sub: user.name, space, access }))
  })
  .post('/support/:owner', zValidator('json', note), async (c) => {
    const user = userOf(c)
    if (!user.isSupport) throw new HTTPException(403)
    const space = spaceOf(user, c.req.param('owner'))
    const { sessionId, text, handBack } = c.req.valid('json')
    // An admin's token opens every tenant's chats, so it never leaves this process.
    const token = await signToken({ secret: secrets.jwt, sub: user.name, access: 'admin' })
    const sessions = createSessions({ url: holdfastUrl, token, space })
    // Only an admin can write this key. While it is set, the hook lets no agent answer.
    await sessions.update(sessionId, { metadata: { 'admin.person': handBack ? null : user.name } })
    if (!handBack) await sessions.cancel(sessionId, { all: true })
    const messages = [{ role: 'assistant', text }] as const
    return c.json(await sessions.write(sessionId, { messages, ifBusy: 'interrupt' }))
  })
