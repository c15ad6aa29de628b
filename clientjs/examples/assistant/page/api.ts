import { hc, type InferResponseType } from 'hono/client'
import type { api as routes } from '../server/api.js'

// The login is kept for each tab, so that you can be a member in one and support in the next.
export const api = hc<typeof routes>('/api', {
  headers: { authorization: `Bearer ${sessionStorage.getItem('login')}` },
})

export type Me = InferResponseType<typeof api.me.$get>

export function setLogin(token: string): void {
  sessionStorage.setItem('login', token)
  location.assign('/')
}
