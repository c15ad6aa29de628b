// The app's own data. The conversations are in Holdfast.
import type { RunEnded } from '@holdfast/client/server'
import Database from 'libsql'
import { dataDir, userNamed } from './settings.js'

const db = new Database(`${dataDir}/app.db`)
db.exec(`
  CREATE TABLE IF NOT EXISTS expenses (id INTEGER PRIMARY KEY, user, what, dollars);
  CREATE TABLE IF NOT EXISTS usage (webhook, model, tenant, user, month, tokens, UNIQUE (webhook, model));
  CREATE INDEX IF NOT EXISTS usage_by_month ON usage (tenant, month)`)

export function addExpense(user: string, what: string, dollars: number): number {
  const insert = db.prepare('INSERT INTO expenses (user, what, dollars) VALUES (?, ?, ?)')
  return Number(insert.run(user, what, dollars).lastInsertRowid)
}

/** A webhook may come twice. It has the same id each time, so it counts once. */
export function addUsage({ id, timestamp, user, usage }: RunEnded): void {
  const insert = db.prepare('INSERT OR IGNORE INTO usage VALUES (?, ?, ?, ?, ?, ?)')
  const month = timestamp.slice(0, 7)
  for (const { model, inputTokens, outputTokens } of usage) {
    insert.run(id, model, userNamed(user).tenant.name, user, month, inputTokens + outputTokens)
  }
}

export function usageThisMonth(tenant: string) {
  const select = db.prepare(`
    SELECT user, model, SUM(tokens) AS tokens FROM usage
    WHERE tenant = ? AND month = strftime('%Y-%m') GROUP BY user, model`)
  const rows = select.all(tenant) as { user: string; model: string; tokens: number }[]
  return { rows, total: rows.reduce((sum, row) => sum + row.tokens, 0) }
}
