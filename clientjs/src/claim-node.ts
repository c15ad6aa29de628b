// Under Node a request costs more than the rest of a claim, and five times as much through `fetch`.
// So claims go through `node:http`, and those that come at the same moment go together.
/// <reference types="node" />
import http from 'node:http'
import https from 'node:https'
import { setImmediate } from 'node:timers/promises'
import { type Claim, sendClaim as sendWithFetch, timeout, type Verdict } from './claim.js'
import { request } from './http.js'

/** The most claims that Holdfast takes in one request. */
const batchClaims = 32
/** Holdfast answers a batch within 250 ms. */
const batchTimeout = 2000

interface Batch {
  claims: Claim[]
  /** Which of them were granted, if they went together. */
  granted: Promise<unknown[] | undefined>
}

/** By address, the batch that claims can still join. */
const open = new Map<string, Batch>()

/** Like that of claim.ts. */
export async function sendClaim(
  base: string,
  claim: Claim,
  fetch?: typeof globalThis.fetch,
): Promise<Verdict> {
  if (fetch) return sendWithFetch(base, claim, fetch)
  const batch = open.get(base) ?? openBatch(base)
  const place = batch.claims.push(claim) - 1
  if (batch.claims.length === batchClaims) open.delete(base)
  if ((await batch.granted)?.[place] === true) return { granted: true }
  const { ticket, ...body } = claim
  return post(base, ticket, body, timeout)
}

function openBatch(base: string): Batch {
  const claims: Claim[] = []
  const granted = setImmediate().then(() => {
    if (open.get(base)?.claims === claims) open.delete(base)
    // If this fails, each claim finds out why on its own.
    if (claims.length > 1) return post(base, undefined, claims, batchTimeout).catch(() => undefined)
  })
  open.set(base, { claims, granted })
  return { claims, granted }
}

async function post(base: string, ticket: string | undefined, body: object, limit: number) {
  const fetch = ((url: string, init: Init) => send(url, init, limit)) as typeof globalThis.fetch
  const init = { method: 'POST', body: JSON.stringify(body) }
  return (await request({ base: () => base, fetch }, ticket, 'claim', init)).json()
}

type Init = { method: string; headers: Record<string, string>; body: string }

/** Gives as much of a Response as `request` and its caller need. */
function send(url: string, { method, headers, body }: Init, limit: number) {
  return new Promise<Pick<Response, 'ok' | 'status' | 'json'>>((resolve, reject) => {
    const sent = (url.startsWith('https:') ? https : http).request(url, { method, headers }, (response) => {
      const status = response.statusCode ?? 0
      let text = ''
      response.setEncoding('utf8').on('error', reject)
      response.on('data', (piece) => {
        text += piece
      })
      response.on('end', () =>
        resolve({ ok: status >= 200 && status < 300, status, json: async () => JSON.parse(text) }),
      )
    })
    // A timer costs much less than an AbortSignal.
    const timer = setTimeout(() => sent.destroy(new Error('timed out')), limit)
    sent.on('close', () => clearTimeout(timer))
    sent.on('error', reject).end(body)
  })
}
