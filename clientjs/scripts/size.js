// Prints what the client adds to a page, minified and gzipped.
import { fileURLToPath } from 'node:url'
import { gzipSync } from 'node:zlib'
import { build } from 'esbuild'

export const core = "export { createClient, createProjection, createSlots } from '@holdfast/client'"

/** Bundles a module, and gives its gzipped size and the files that went into it. */
export async function measure(contents) {
  const { outputFiles, metafile } = await build({
    stdin: { contents, resolveDir: fileURLToPath(new URL('..', import.meta.url)) },
    external: ['react', 'ai', 'node:*'],
    bundle: true,
    minify: true,
    format: 'esm',
    metafile: true,
    write: false,
  })
  return {
    bytes: gzipSync(outputFiles[0].contents, { level: 9 }).length,
    inputs: Object.keys(metafile.inputs),
  }
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  const { bytes } = await measure(core)
  console.log(`core (client, projection, slots): ${bytes} bytes`)
  for (const path of [
    '',
    '/react',
    '/ai-sdk',
    '/ai-sdk/react',
    '/agent',
    '/files',
    '/tools',
    '/sse',
    '/tabs',
  ]) {
    const more = await measure(`${core}; export * from '@holdfast/client${path}'`)
    console.log(`${path || 'plugins'}: +${more.bytes - bytes}`)
  }
}
