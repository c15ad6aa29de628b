// Bundles the console into the Go package that embeds it. With --check, fails if that copy is stale.
import { readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { basename, join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { build } from 'esbuild'

const root = fileURLToPath(new URL('..', import.meta.url))
const assets = join(root, '../gateway/console/assets')

const { outputFiles, metafile } = await build({
  absWorkingDir: root,
  entryPoints: [
    { in: 'console/main.ts', out: 'console' },
    { in: 'console/styles/index.css', out: 'console' },
    { in: 'console/index.html', out: 'index' },
    { in: 'console/icon.svg', out: 'icon' },
  ],
  loader: { '.html': 'copy', '.svg': 'copy' },
  banner: { js: '// Code generated from clientjs/console by "npm run build:console". DO NOT EDIT.' },
  outdir: assets,
  bundle: true,
  minify: true,
  format: 'esm',
  target: 'es2022',
  metafile: true,
  write: false,
})

const foreign = Object.keys(metafile.inputs).filter((input) => input.includes('node_modules'))
if (foreign.length) throw new Error(`the console may bundle only this project's code, not ${foreign}`)

const fresh = new Map(outputFiles.map((file) => [basename(file.path), file.text]))
const committed = new Map(readdirSync(assets).map((name) => [name, readFileSync(join(assets, name), 'utf8')]))
const stale = [...new Set([...fresh.keys(), ...committed.keys()])].filter(
  (name) => fresh.get(name) !== committed.get(name),
)

if (!process.argv.includes('--check')) {
  for (const name of stale) {
    if (fresh.has(name)) writeFileSync(join(assets, name), fresh.get(name))
    else rmSync(join(assets, name))
  }
} else if (stale.length) {
  console.error(
    `gateway/console/assets is stale (${stale.join(', ')}): run "npm run build:console" in clientjs`,
  )
  process.exitCode = 1
}
