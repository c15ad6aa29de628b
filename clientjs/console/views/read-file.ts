import type { ConsolePlugin } from '../binding.js'
import { block, h, icon } from '../dom.js'

/** Longer files are shown without line numbers, which cost an element each. */
const maxNumbered = 2000

/** The view of the `read_file` tool. A view for any other tool is one more file like this. */
export const readFile: ConsolePlugin = ({ register }) => {
  register('tool.view', { key: 'read_file' }, ({ node }) => {
    const { path } = (node.args ?? {}) as { path?: unknown }
    const element = h('div', 'file', h('div', 'path', icon('file'), String(path ?? '')))
    const { output, status } = node
    const lines =
      status === 'completed' && typeof output === 'string' ? output.trimEnd().split('\n') : undefined
    if (lines && lines.length <= maxNumbered) {
      element.append(
        h('pre', { className: 'numbered', tabIndex: 0 }, ...lines.map((line) => h('div', {}, line))),
      )
    } else if (output != null) {
      element.append(block(output))
    }
    return { element }
  })
}
