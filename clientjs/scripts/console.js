// Bundles the console into the Go package that embeds it. With --check, fails if that copy is stale.
import { readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { basename, join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { build } from 'esbuild'

const root = fileURLToPath(new URL('..', import.meta.url))
const assets = join(root, '../gateway/console/assets')

const options = {
  absWorkingDir: root,
  entryPoints: [
    { in: 'console/main.ts', out: 'console' },
    { in: 'console/styles/index.css', out: 'console' },
    { in: 'console/index.html', out: 'index' },
    { in: 'console/icon.svg', out: 'icon' },
  ],
  loader: { '.html': 'copy', '.svg': 'copy' },
  outdir: assets,
  bundle: true,
  minify: true,
  format: 'esm',
  target: 'es2022',
  metafile: true,
  write: false,
}

/** The licence of each package whose code is in the bundle. */
function licences({ inputs }) {
  const packages = Object.keys(inputs).flatMap(
    (input) => /^.*node_modules\/(@[^/]+\/)?[^/]+/.exec(input)?.[0] ?? [],
  )
  return [...new Set(packages)].sort().map((folder) => {
    const file = readdirSync(join(root, folder)).find((name) => /^licen[cs]e/i.test(name))
    if (!file) throw new Error(`${folder} is bundled, and has no licence file`)
    return `/*! ${basename(folder)}\n\n${readFileSync(join(root, folder, file), 'utf8').trim()}\n*/`
  })
}

const { metafile } = await build(options)
const { outputFiles } = await build({
  ...options,
  banner: { js: '// Code generated from clientjs/console by "npm run build:console". DO NOT EDIT.' },
  footer: { js: licences(metafile).join('\n') },
})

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
