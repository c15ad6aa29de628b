/** 128 random bits as a valid id. `crypto.randomUUID` is missing on pages served over plain HTTP. */
export const randomId = () =>
  Array.from(crypto.getRandomValues(new Uint32Array(4)), (n) => n.toString(36)).join('-')

/** The claims of a JWT, unverified, or nothing for any other token. They only tell users apart. */
export function claimsOf(token?: string): { sub?: string; holdfast?: { space?: string } } | undefined {
  try {
    return JSON.parse(atob(token?.split('.')[1]?.replaceAll('-', '+').replaceAll('_', '/') as string))
  } catch {}
}

/** The user that a JWT names, in the `space` that it acts in. Any other token names none. */
export function claimedUser(token?: string, space?: string) {
  const claims = claimsOf(token)
  return claims?.sub && JSON.stringify([claims.sub, space ?? claims.holdfast?.space])
}
