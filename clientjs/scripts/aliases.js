import { readFileSync } from 'node:fs'
import { fileURLToPath } from 'node:url'

const { paths } = JSON.parse(
  readFileSync(new URL('../tsconfig.json', import.meta.url), 'utf8'),
).compilerOptions

/** Points the package's name at its source, for Vite, as tsconfig.json does for the compiler. */
export const aliases = Object.entries(paths).map(([name, [path]]) => ({
  find: new RegExp(`^${name}$`),
  replacement: fileURLToPath(new URL(`../${path}`, import.meta.url)),
}))
