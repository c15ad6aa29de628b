import { defineConfig } from 'vitest/config'
import { aliases } from './scripts/aliases.js'

export default defineConfig({
  resolve: { alias: aliases },
  test: {
    include: ['test/**/*.test.{js,jsx}'],
    // Deadlines are generous: they end a test that hangs, and measure nothing.
    testTimeout: 90_000,
    hookTimeout: 60_000,
    expect: { poll: { timeout: 30_000, interval: 20 } },
    maxWorkers: 3,
    maxConcurrency: 8,
  },
})
