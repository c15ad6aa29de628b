import { h } from '../dom.js'
import { type ElementShape, parseBlocks, type Shape } from './markdown.js'

const drawnFrom = new WeakMap<Node, ElementShape>()

/**
 * Markdown that grows. A delta parses only the last blocks again, and changes only what differs,
 * so its cost stays flat and a selection survives.
 */
export function createText(className: string) {
  const element = h('div', `markdown ${className}`)
  /** The text and the blocks that later deltas leave alone. */
  let settled = { length: 0, blocks: 0 }
  let last = { text: '', done: false }

  return {
    element,
    /** `text` must begin with the text that was last given. */
    set(text: string, done: boolean) {
      if (text === last.text && done === last.done) return
      last = { text, done }
      if (done) settled = { length: 0, blocks: 0 }
      const tail = text.replace(/\r\n?/g, '\n').slice(settled.length)
      const { shapes, starts } = parseBlocks(tail, done)
      patch(element, shapes, settled.blocks)
      // The last block may yet turn out to be a part of the one before it.
      const blocks = shapes.length - 2
      if (blocks <= 0) return
      settled.blocks += blocks
      for (const line of tail.split('\n', starts[blocks])) settled.length += line.length + 1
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
