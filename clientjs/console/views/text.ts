import { h } from '../dom.js'
import { type ElementShape, parseBlocks, type Shape } from './markdown.js'

/** Blocks stand in groups of this many, so that a frame lays out and paints only the last group. */
const groupSize = 32

const nothingSettled = { length: 0, blocks: 0, head: '' }
const drawnFrom = new WeakMap<Node, ElementShape>()

/**
 * Markdown that grows. A delta parses only the last blocks again, and changes only what differs,
 * so its cost stays flat and a selection survives.
 */
export function createText(className: string) {
  const element = h('div', `markdown ${className}`)
  /** The text and the blocks that later deltas leave alone, and the head of a table that goes on after them. */
  let settled = nothingSettled
  let last = { text: '', done: false }

  /** Draws the blocks that follow the settled ones. */
  function draw(shapes: Shape[]) {
    let group = Math.floor(settled.blocks / groupSize)
    let from = settled.blocks % groupSize
    for (let at = 0; at < shapes.length; group++) {
      const parent = element.children[group] ?? element.appendChild(h('div', 'blocks'))
      patch(parent, shapes.slice(at, at + groupSize - from), from)
      at += groupSize - from
      from = 0
    }
    while (element.children[group]) element.lastChild?.remove()
  }

  function settle(source: string, blocks: number, head = '') {
    const length = settled.length + source.length - settled.head.length
    settled = { length, blocks: settled.blocks + blocks, head }
  }

  function update(text: string, done: boolean) {
    const tail = settled.head + text.slice(settled.length)
    const upTo = (line?: number) => `${tail.split('\n', line).join('\n')}\n`
    const { shapes, starts, cut } = parseBlocks(tail, done)
    if (cut && !done) {
      const before = parseBlocks(upTo(cut.line), false).shapes
      draw(before)
      settle(upTo(cut.line), before.length, cut.head)
      return update(text, done)
    }
    draw(shapes)
    // The last block may yet turn out to be a part of the one before it.
    if (shapes.length > 2) settle(upTo(starts.at(-2)), shapes.length - 2)
  }

  return {
    element,
    /** `text` must begin with the text that was last given. */
    set(text: string, done: boolean) {
      if (text === last.text && done === last.done) return
      last = { text, done }
      if (done) settled = nothingSettled
      update(text.replace(/\r\n?/g, '\n'), done)
    },
  }
}

/** Makes the children of `parent`, from the index `from` on, look like `shapes`. */
function patch(parent: Node, shapes: Shape[], from = 0) {
  let next: ChildNode | null = parent.childNodes[from] ?? null
  for (const shape of shapes) {
    const node: ChildNode = typeof shape === 'string' ? drawText(shape, next) : drawElement(shape, next)
    if (!next) parent.appendChild(node)
    else if (node !== next) next.replaceWith(node)
    next = node.nextSibling
  }
  while (next?.nextSibling) next.nextSibling.remove()
  next?.remove()
}

function drawText(text: string, old: ChildNode | null) {
  if (!(old instanceof Text)) return document.createTextNode(text)
  const { data } = old
  if (data === text) return old
  let same = 0
  while (same < data.length && data[same] === text[same]) same++
  old.replaceData(same, data.length - same, text.slice(same))
  return old
}

function drawElement(shape: ElementShape, old: ChildNode | null) {
  const before = old && drawnFrom.get(old)
  const node = old && before?.key === shape.key ? old : shape.make()
  if (node === old && shape.source !== undefined && shape.source === before?.source) return node
  drawnFrom.set(node, shape)
  if (shape.children) patch(node, shape.children())
  return node
}
