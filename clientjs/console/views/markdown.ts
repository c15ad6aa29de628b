import markdownIt, { type Env, type Token } from 'markdown-it'
import { copyButton, h } from '../dom.js'

/** What is to be drawn: text, or an element. */
export type Shape = string | ElementShape

export interface ElementShape {
  /** An element that was made for the same key is used again. */
  key: string
  make(): HTMLElement
  /** While this stays the same, so do the children. */
  source?: string
  children?(): Shape[]
}

/** A browser lays out a whole block for each delta, so longer text goes on in a new one. */
const maxPiece = 4000
/** While it streams, a list or a table with more rows than this goes on in a new one. */
const maxRows = 100
/** The parser drops what is nested 100 deep. From this depth on, it is shown as it was written. */
const maxDepth = 40

// HTML stays text, and so does a link that is not to a site or a mailbox.
const parser = markdownIt({ html: false, linkify: true })
parser.validateLink = (url) => /^(https?:\/\/|mailto:)/i.test(url)
parser.block.ruler.before('table', 'too_deep', (state, start, end) => {
  if (state.level < maxDepth) return false
  let next = start + 1
  while (next < end && (state.sCount[next] ?? 0) >= state.blkIndent) next++
  state.push('code_block', 'code', 0).content = state.getLines(start, next, state.blkIndent, false)
  state.line = next
  return true
})

/**
 * Parses CommonMark and GFM into blocks, and gives the line on which each starts. Inline marks are
 * parsed only when a block is drawn. Links by reference need the `whole` text, since a definition may come last.
 */
export function parseBlocks(text: string, whole: boolean) {
  const tokens: Token[] = []
  const env: Env = {}
  parser.block.parse(text, parser, env, tokens)
  const lines = text.split('\n')
  tokens.forEach((token, at) => {
    if (token.type === 'tr_open') keepExtraCells(tokens, at, lines)
    // Markdown hides a definition, but a model's “[Note]: …” is often meant to be read.
    if (token.type === 'reference_definition') token.content = lines.slice(...(token.map ?? [])).join('\n')
    if (token.type === 'inline' && tokens[at - 2]?.type === 'list_item_open') {
      token.content = token.content.replace(/^\[ \] /, '☐ ').replace(/^\[x\] /i, '☑ ')
    }
  })
  return {
    shapes: shapesOf(tokens, whole ? env.references : undefined),
    starts: tokens.filter((token) => !token.level && token.nesting >= 0).map((token) => token.map?.[0] ?? 0),
    cut: cutOf(tokens, lines),
  }
}

/** Where a long list or table at the end can be cut, and the lines that its rest needs in front. */
function cutOf(tokens: Token[], lines: string[]) {
  const block = tokens.slice(tokens.findLastIndex((token) => !token.level && token.nesting >= 0))
  const isTable = block[0]?.type === 'table_open'
  const [type, level] = isTable ? ['tr_open', 2] : ['list_item_open', 1]
  const rows = block.filter((token) => token.type === type && token.level === level)
  if (rows.length <= maxRows) return undefined
  const start = block[0]?.map?.[0] ?? 0
  const head = isTable ? `${lines[start]}\n${lines[start + 1]}\n` : ''
  return { line: rows.at(-2)?.map?.[0], head }
}

/** GFM drops the cells that a row has too many. Here they join its last cell. */
function keepExtraCells(tokens: Token[], row: number, lines: string[]) {
  let rest = lines[tokens[row]?.map?.[0] ?? -1]?.replaceAll('\\|', '|') ?? ''
  let cell: Token | undefined
  // Each cell is three tokens, with its text in the middle.
  for (let at = row + 2; tokens[at]?.type === 'inline'; at += 3) {
    cell = tokens[at] as Token
    rest = rest.slice(rest.indexOf(cell.content) + cell.content.length)
  }
  if (cell && /[^\s|>]/.test(rest)) cell.content += rest.trimEnd().replace(/\|$/, '')
}

function shapesOf(tokens: Token[], references?: Env['references']) {
  const stack: Shape[][] = [[]]
  for (const token of tokens) {
    const siblings = stack.at(-1) as Shape[]
    // The paragraphs of a tight list are hidden.
    if (token.hidden && token.nesting) continue
    if (token.nesting > 0) {
      const children: Shape[] = []
      siblings.push(container(token, children))
      stack.push(children)
    } else if (token.nesting < 0) stack.pop()
    else siblings.push(...leaf(token, references))
  }
  return stack[0] as Shape[]
}

function element(tag: string, props: object, children: Shape[] = []): ElementShape {
  return { key: tag + JSON.stringify(props), make: () => h(tag as 'div', props), children: () => children }
}

function link(token: Token, href: unknown, children: Shape[]) {
  const props = { href, title: token.attrGet('title') ?? href, target: '_blank', rel: 'noreferrer' }
  return element('a', props, children)
}

function container(token: Token, children: Shape[]) {
  const { tag } = token
  if (tag === 'a') return link(token, token.attrGet('href'), children)
  if (tag === 'ol') return element(tag, { start: token.attrGet('start') ?? 1 }, children)
  if (tag === 'table')
    return element('div', { className: 'table', tabIndex: 0 }, [element(tag, {}, children)])
  // A reply may start at any level, and must leave no gap in the page's outline.
  if (token.type === 'heading_open') return element('h2', { className: tag }, children)
  const align = token.attrGet('style')
  return element(tag, align ? { className: String(align).replace('text-align:', '') } : {}, children)
}

function leaf(token: Token, references?: Env['references']): Shape[] {
  const { content } = token
  switch (token.type) {
    case 'inline':
      return pieces(content, /\s/g).map((piece) => ({
        ...line(piece),
        source: references ? undefined : piece,
        children: () => shapesOf(parser.parseInline(piece, { references })[0]?.children ?? []),
      }))
    case 'fence':
    case 'code_block':
      return [code(token)]
    case 'reference_definition':
      return [element('p', { className: 'note' }, [line(content)])]
    case 'code_inline':
      return [element('code', {}, [content])]
    // A model must not make the page fetch anything, so an image is a link to it.
    case 'image':
      return [link(token, token.attrGet('src'), [`Image: ${content || token.attrGet('src')}`])]
    case 'hr':
      return [element('hr', {})]
    case 'softbreak':
    case 'hardbreak':
      return ['\n']
    default:
      return content ? [content] : []
  }
}

const line = (text: string): ElementShape => ({
  key: 'line',
  make: () => h('span', 'line'),
  source: text,
  children: () => [text],
})

const copyCode: ElementShape = {
  key: 'copy',
  make: () => copyButton('Copy code', (button) => button.nextSibling?.textContent ?? ''),
}

function code({ info, content }: Token) {
  return element('div', { className: 'code' }, [
    element('span', { className: 'label' }, [info.trim()]),
    copyCode,
    element('pre', {}, pieces(content.replace(/\n$/, ''), /\n/g).map(line)),
  ])
}

/** Cuts long text after a line break, or else after a `gap`. More text at the end moves no cut. */
function pieces(text: string, gap: RegExp) {
  const all: string[] = []
  let start = 0
  while (text.length - start > maxPiece) {
    gap.lastIndex = start + maxPiece
    const end = start + text.slice(start, start + maxPiece).lastIndexOf('\n') + 1
    const cut = end > start ? end : (gap.exec(text)?.index ?? text.length) + 1
    all.push(text.slice(start, cut))
    start = cut
  }
  return start < text.length ? [...all, text.slice(start)] : all
}
