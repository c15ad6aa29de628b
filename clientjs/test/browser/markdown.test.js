import { build } from 'esbuild'
import fc from 'fast-check'
import { afterAll, beforeAll, expect, test } from 'vitest'
import { launch, visit } from '../support/browser.js'
import { startServer } from '../support/server.js'
import { upTo } from '../support/views.js'

let browser
let server
let page
const problems = []

// The console's own page lends its Content-Security-Policy, which reports each fetch and script that it blocks.
beforeAll(async () => {
  ;[browser, server] = await Promise.all([launch(), startServer()])
  page = await visit(browser, server.url, problems)
  const { outputFiles } = await build({
    stdin: {
      contents: 'import { createText } from "./console/views/text.ts"; globalThis.createText = createText',
      resolveDir: `${import.meta.dirname}/../..`,
    },
    bundle: true,
    write: false,
  })
  await page.evaluate(outputFiles[0].text)
})
afterAll(() => Promise.all([browser?.close(), server?.stop()]))

/** Streams a text by the character, and gives the words of each element that a selector finds. */
const draw = (source, selector) =>
  page.evaluate(
    ([source, selector]) => {
      const text = globalThis.createText('text')
      for (let cut = 1; cut <= source.length; cut++) text.set(source.slice(0, cut), cut === source.length)
      return [...text.element.querySelectorAll(selector)].map((it) => it.href ?? it.textContent)
    },
    [source, selector],
  )

test.for([
  ['```one line```', 'code', ['one line']],
  ['````md\n```js\nx\n```\n````', 'pre', ['```js\nx\n```']],
  ['2 ** 3 ** 2', 'p', ['2 ** 3 ** 2']],
  ['| a | b |\n|-|-:|\n| 1 | 2 |', 'th, td.right', ['a', 'b', '2']],
  ['| a |\n|-|\n| `x|y` |', 'td code', ['x|y']],
  ['*a* **b** ~~c~~', 'em, strong, s', ['a', 'b', 'c']],
  ['> said\r\n\r\n# Head\r\n', 'blockquote, h2', ['said', 'Head']],
  ['3. a\n   - [x] b', 'ol[start="3"] ul li', ['☑ b']],
  ['[a](https://a.test/) https://b.test/', 'a', ['https://a.test/', 'https://b.test/']],
  ['[a][1]\n\nb\n\nc\n\n[1]: https://a.test/', 'a', ['https://a.test/']],
  ['![a](https://a.test/a.png)', 'a, img', ['https://a.test/a.png']],
  ['[a](javascript:alert(1)) [b](#token=x)', 'a, p', ['[a](javascript:alert(1)) [b](#token=x)']],
  [`${'>'.repeat(120)} deep`, 'pre', [`${'>'.repeat(80)} deep`]],
])('%j is drawn as it is meant', async ([source, selector, found]) => {
  expect(await draw(source, selector)).toEqual(found)
})

test('a long paragraph or listing is cut into blocks, and loses nothing', async () => {
  const [words, lines] = ['word '.repeat(3000).trim(), 'a line\n'.repeat(3000).trim()]
  const drawn = await page.evaluate((source) => {
    const text = globalThis.createText('text')
    for (let cut = 0; cut < source.length + 999; cut += 999) text.set(source.slice(0, cut), false)
    return [...text.element.querySelectorAll('p, pre')].map((it) => [it.childElementCount, it.textContent])
  }, `${words}\n\`\`\`\n${lines}`)
  expect(drawn).toEqual([
    [4, words],
    [6, lines],
  ])
})

test.for([
  ['table', '| n |\n| - |\n', (n) => `| ${n} |\n`, 'td'],
  ['list', '', (n) => `- ${n}\n`, 'li'],
  ['run of paragraphs', '', (n) => `${n}\n\n`, 'p'],
])(
  'a long %s streams in parts, with each row once, and ends as a reload shows it',
  async ([, head, row, tag]) => {
    const rows = upTo(250).map(String)
    const drawn = await page.evaluate(
      ([source, tag]) => {
        const [live, reloaded] = [globalThis.createText('text'), globalThis.createText('text')]
        for (let cut = 0; cut < source.length + 7; cut += 7) live.set(source.slice(0, cut), false)
        const found = [...live.element.querySelectorAll(tag)]
        const inParts = new Set(found.map((it) => it.closest('table, ul, .blocks'))).size > 1
        const rows = found.map((it) => it.textContent)
        for (const text of [live, reloaded]) text.set(source, true)
        return { rows, inParts, same: live.element.isEqualNode(reloaded.element) }
      },
      [head + rows.map(row).join(''), tag],
    )
    expect(drawn).toEqual({ rows, inParts: true, same: true })
  },
)

/** Each W becomes a word of its own. */
const fragments = [
  ...['W', 'W ', ' ', '\n', '\n', '\n\n', '\n\n', '\r\n', '    ', '\t', '\\', '*', '**', '_', '~~', '`', '|'],
  ...['[', ']', '(', ')', '![', '<', '>', '&', '# ', '\n- ', '\n1. ', '\n> ', '\n---', '\n===', '\n- [ ] '],
  ...['\n```', '\n```W W\n', '\n````\n', '\n~~~', '\n|W|W|\n|-|:-:|\n', '|W|W|W|\n', '\n[W]: W "W"\n'],
  ...['[W](https://a.test/W "W")', '![W](https://a.test/W)', '[W](javascript:W)', '<https://a.test/W>'],
  ...['<script>W</script>', '<img src=W onerror=W>', '<!-- W -->', '[W](data:text/html,W)'],
]

/** Runs in the page: streams a text by the character, and names the first thing that is wrong. */
function firstFault(source) {
  const safe =
    'p,span,div,h2,ul,ol,li,blockquote,hr,pre,code,em,strong,s,table,thead,tbody,tr,th,td,button,svg,path'
  const live = globalThis.createText('text')
  for (let cut = 1; cut <= source.length; cut++) {
    const [part, stopped] = [source.slice(0, cut), globalThis.createText('text')]
    live.set(part, cut === source.length)
    stopped.set(part, true)
    for (const { element } of [live, stopped]) {
      // A link's address and title are read from the link.
      const links = [...element.querySelectorAll('a')].map((a) => `${a.getAttribute('href')} ${a.title}`)
      const lost = part.match(/w\d+x/g)?.find((word) => !`${element.textContent} ${links}`.includes(word))
      if (lost) return `${lost} is lost from ${JSON.stringify(part)}`
      const unsafe = element.querySelector(
        `:not(${safe}, a[href^="https://"], a[href^="mailto:"]), [onerror]`,
      )
      if (unsafe) return `${unsafe.outerHTML} is made from ${JSON.stringify(part)}`
    }
    if (cut === source.length && !live.element.isEqualNode(stopped.element)) return 'a reload looks different'
  }
}

test('generated Markdown, cut at any point, loses no word and runs no script', {
  timeout: 900_000,
}, async () => {
  const texts = fc.array(fc.constantFrom(...fragments), { maxLength: 30, size: 'max' }).map((parts) => {
    let words = 0
    return parts.join('').replaceAll('W', () => `w${words++}x`)
  })
  const holds = async (source) => {
    expect(await page.evaluate(firstFault, source)).toBeUndefined()
  }
  await fc.assert(fc.asyncProperty(texts, holds), { numRuns: process.env.HOLDFAST_TEST_LONG ? 2000 : 50 })
  expect(problems).toEqual([])
})
