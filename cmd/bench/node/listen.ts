import type { AddressInfo, Server } from 'node:net'

/** Serves on a free loopback port, and prints its URL for the benchmark. */
export function listen(server: Server): void {
  server.listen(0, '127.0.0.1', () =>
    console.log(`http://127.0.0.1:${(server.address() as AddressInfo).port}`),
  )
}
