/** An answer with each kind of Markdown that models write. */
export const answer = `## Why the build is slow

Most of the time goes to **one step**, which *could* be cached. See [the guide](https://example.com/cache).

| Step | Runs on | Seconds |
| --- | --- | ---: |
| \`npm ci\` | every push | 212 |
| Tests | every push | 48 |

1. Cache the packages:
   - [x] key it by the lock file
   - [ ] drop the ~~nightly~~ old cache
2. Then run:

\`\`\`sh
npm ci --prefer-offline && npm test
\`\`\`

> A cold cache still takes four minutes.

`
