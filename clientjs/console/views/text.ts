import { h } from '../dom.js'

/** A longer line is continued in a new block, since a browser lays out a whole block for each delta. */
const maxLine = 4000

/**
 * Text that grows, with a little Markdown: headings, lists, code and bold. Each line is a block of
 * its own and is only ever appended to, so a selection survives and a delta's cost stays flat.
 * Links and images stay text: a model must not make the page fetch anything.
 */
export function createText(className: string) {
  const element = h('div', className)
  let length = 0
  let fence: HTMLElement | undefined
  let line: Text | undefined

  function endLine(text: Text) {
    const row = text.parentElement as HTMLElement
    if (/^\s*```/.test(text.data)) {
      row.remove()
      fence = fence ? undefined : element.appendChild(h('pre'))
    } else if (!fence) {
      format(row, text)
    }
    line = undefined
  }

  function write(piece: string) {
    line ??= (fence ?? element).appendChild(h('div', 'line')).appendChild(new Text())
    const space = line.length > maxLine ? piece.indexOf(' ') + 1 : 0
    line.appendData(space ? piece.slice(0, space) : piece)
    if (!space) return line
    endLine(line)
    return write(piece.slice(space))
  }

  return {
    element,
    /** `text` must begin with the text that was last given. */
    set(text: string, done: boolean) {
      const pieces = text.slice(length).split('\n')
      length = text.length
      const rest = pieces.pop()
      for (const piece of pieces) endLine(write(piece))
      if (rest) write(rest)
      if (done && line) endLine(line)
    },
  }
}

/** Styles a finished line. It splits the text and moves none of it, which a selection follows. */
function format(row: HTMLElement, text: Text) {
  const marker = /^(#{1,6} |\s*[-*] )/.exec(text.data)?.[0]
  if (marker) {
    row.classList.add(marker.startsWith('#') ? 'heading' : 'item')
    if (marker.startsWith(' ')) row.classList.add('inner')
    text.deleteData(0, marker.length)
  }
  const selection = getSelection()
  for (const match of [...text.data.matchAll(/`([^`]+)`|\*\*([^*]+)\*\*/g)].reverse()) {
    const marked = text.splitText(match.index)
    marked.splitText(match[0].length)
    // Replacing the end of a selection would move it.
    if (selection?.anchorNode === marked || selection?.focusNode === marked) continue
    marked.replaceWith(match[1] ? h('code', {}, match[1]) : h('strong', {}, match[2]))
  }
}
