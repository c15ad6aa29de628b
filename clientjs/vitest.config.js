import { defineConfig } from 'vitest/config'
import { aliases } from './scripts/aliases.js'

export default defineConfig({
  resolve: { alias: aliases },
  test: {
    // Deadlines are generous: they end a test that hangs, and measure nothing.
    testTimeout: 90_000,
    hookTimeout: 60_000,
    expect: { poll: { timeout: 30_000, interval: 50 } },
    maxWorkers: 2,
    projects: [
      // These mostly wait, so many can run at once. Pages take a core each.
      { extends: true, test: { name: 'node', include: ['test/*.test.{js,jsx}'], maxConcurrency: 8 } },
      { extends: true, test: { name: 'browser', include: ['test/browser/*.test.js'], maxConcurrency: 3 } },
      // Firefox and WebKitGTK, which only "make test-browsers" needs.
      { extends: true, test: { name: 'engines', include: ['test/engines/*.test.js'] } },
    ],
  },
})
