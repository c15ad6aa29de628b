import { block, h } from '../dom.js'
import { expectation, type Schema, simplify } from './schema.js'

interface Field {
  element: HTMLElement
  /** The value, or nothing if an optional field is empty. Throws an error for the user to read. */
  read(): unknown
  /** Says in plain words what is wanted at a path that the server has refused, and puts the focus there. */
  explain(path: string[]): string | undefined
}

/** Objects that are nested deeper are typed as JSON. */
const maxDepth = 2

/** Makes the controls for a value: one for each property of an object, or else one for the whole. */
export const fieldFor = (root: Schema) => fieldOrGroup([], root, true, root)

function fieldOrGroup(labels: string[], given: Schema, required: boolean, root: Schema): Field {
  const schema = simplify(given, root)
  const properties = schema.type === 'object' ? Object.entries(schema.properties ?? {}) : []
  if (!properties.length || !required || schema.nullable || labels.length >= maxDepth) {
    return field(labels.join(': ') || 'Your answer', schema, required, root)
  }
  const needed = Array.isArray(schema.required) ? schema.required : []
  const fields = properties.map(([name, inner]) => ({
    name,
    ...fieldOrGroup([...labels, String(inner?.title ?? name)], { ...inner }, needed.includes(name), root),
  }))
  return {
    element: h('div', 'fields', ...fields.map(({ element }) => element)),
    read: () => Object.fromEntries(fields.map(({ name, read }) => [name, read()])),
    explain: ([first, ...rest]) => fields.find(({ name }) => name === first)?.explain(rest),
  }
}

function field(name: string, schema: Schema, required: boolean, root: Schema): Field {
  const { type, description, nullable } = schema
  const label = schema === root ? String(schema.title ?? name) : name
  const choices = Array.isArray(schema.enum) ? schema.enum : type === 'boolean' ? [true, false] : undefined
  const numeric = !choices && (type === 'number' || type === 'integer')
  const isText = !choices && type === 'string'
  const isJSON = !choices && !numeric && !isText
  // But for text, each control holds its value as JSON.
  const control = choices
    ? h('select', {}, new Option(), ...choices.map((it) => new Option(wordFor(it), JSON.stringify(it))))
    : numeric
      ? h('input', { inputMode: 'decimal' })
      : h('textarea', { rows: isJSON ? 3 : 1, placeholder: isJSON ? 'JSON that fits the schema below' : '' })
  if (schema.default != null) control.value = isText ? String(schema.default) : JSON.stringify(schema.default)

  function complain(words: string) {
    control.focus()
    return `“${label}” ${words}.`
  }
  const explain = () =>
    complain(isJSON ? 'does not fit the schema below it' : `must be ${expectation(schema)}`)

  return {
    element: h(
      'div',
      'fields',
      h('label', {}, h('span', 'note', required && !nullable ? label : `${label} (optional)`), control),
      !!description && h('p', 'note', String(description)),
      isJSON && block({ ...schema, nullable: undefined, $defs: root.$defs }),
    ),
    explain,
    read() {
      const { value } = control
      if (!value.trim()) {
        if (required && !nullable) throw new Error(complain('needs a value'))
        return required ? null : undefined
      }
      if (isText) return value
      if (numeric) {
        if (!Number.isFinite(Number(value))) throw new Error(explain())
        return Number(value)
      }
      try {
        return JSON.parse(value)
      } catch {
        throw new Error(complain('must be JSON, with text in double quotes'))
      }
    },
  }
}

const wordFor = (choice: unknown) =>
  typeof choice === 'string'
    ? choice
    : choice === true
      ? 'Yes'
      : choice === false
        ? 'No'
        : JSON.stringify(choice)
