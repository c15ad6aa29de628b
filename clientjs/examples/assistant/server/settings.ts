// Addresses, secrets and accounts. Put your own in their place.
/// <reference types="node" />
import { randomBytes } from 'node:crypto'
import { existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs'

export const port = Number(process.env.PORT || 3000)
export const appUrl = `http://127.0.0.1:${port}`
export const holdfastUrl = `http://127.0.0.1:${process.env.GATEWAY_PORT || 8080}`
export const dataDir = process.env.DATA_DIR || 'data'
mkdirSync(dataDir, { recursive: true, mode: 0o700 })

/** A random value, which is made at the first start and kept. */
function secret(name: string, bytes = 32): string {
  const file = `${dataDir}/${name}.secret`
  if (!existsSync(file)) writeFileSync(file, randomBytes(bytes).toString('base64'), { mode: 0o600 })
  return readFileSync(file, 'utf8')
}

export const secrets = {
  login: secret('login'),
  jwt: secret('jwt'),
  hook: `whsec_${secret('hook')}`,
  agent: secret('agent'),
}

const acme = { name: 'Acme', monthlyTokens: 1_000_000, system: 'You help the staff of Acme. Be cheerful.' }
const globex = { name: 'Globex', monthlyTokens: 5_000, system: 'You help the staff of Globex. Be formal.' }

export const users = [
  { name: 'alice', tenant: acme, isSupport: false },
  { name: 'sam', tenant: acme, isSupport: true },
  { name: 'bob', tenant: globex, isSupport: false },
  { name: 'sue', tenant: globex, isSupport: true },
].map((user) => ({ ...user, password: secret(`password-${user.name}`, 12) }))

export type User = (typeof users)[number]

export function userNamed(name: string): User {
  const user = users.find((each) => each.name === name)
  if (!user) throw new Error(`no user is named ${JSON.stringify(name)}`)
  return user
}
