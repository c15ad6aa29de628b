import { block, h } from '../dom.js'

/** The keywords of JSON Schema that choose a control. The server checks all the others. */
interface Schema {
  type?: unknown
  enum?: unknown
  title?: unknown
  description?: unknown
  default?: unknown
  $defs?: unknown
  properties?: Record<string, Schema | null>
  required?: unknown
}

interface Field {
  element: HTMLElement
  /** The value, or nothing if an optional field is empty. Throws an error for the user to read. */
  read(): unknown
}

/** Makes the controls for a value: one for each property of an object, or else one for the whole. */
export function fieldFor(schema: Schema): Field {
  const properties = schema.type === 'object' ? Object.entries(schema.properties ?? {}) : []
  if (!properties.length) return field('Your answer', schema, true)
  const required = Array.isArray(schema.required) ? schema.required : []
  const fields = properties.map(([name, inner]) => ({
    name,
    ...field(name, { ...inner, $defs: schema.$defs }, required.includes(name)),
  }))
  return {
    element: h('div', 'fields', ...fields.map(({ element }) => element)),
    read: () => Object.fromEntries(fields.map(({ name, read }) => [name, read()])),
  }
}

function field(name: string, schema: Schema, required: boolean): Field {
  const { type, title, description } = schema
  const label = String(title ?? name)
  const choices = Array.isArray(schema.enum) ? schema.enum : type === 'boolean' ? [true, false] : undefined
  const numeric = type === 'number' || type === 'integer'
  const isText = !choices && type === 'string'
  const isJSON = !choices && !numeric && !isText
  // But for text, each control holds its value as JSON.
  const control = choices
    ? h('select', {}, new Option(), ...choices.map((it) => new Option(wordFor(it), JSON.stringify(it))))
    : numeric
      ? h('input', { inputMode: 'decimal' })
      : h('textarea', { rows: isJSON ? 3 : 1, placeholder: isJSON ? 'JSON that fits the schema below' : '' })
  if (schema.default != null) control.value = isText ? String(schema.default) : JSON.stringify(schema.default)

  return {
    element: h(
      'div',
      'fields',
      h('label', {}, h('span', 'note', required ? label : `${label} (optional)`), control),
      !!description && h('p', 'note', String(description)),
      isJSON && block(schema),
    ),
    read() {
      if (!control.value.trim()) {
        if (required) throw new Error(`“${label}” needs a value.`)
        return undefined
      }
      try {
        return isText ? control.value : JSON.parse(control.value)
      } catch {
        throw new Error(`“${label}” must be ${numeric ? 'a number' : 'JSON, with text in double quotes'}.`)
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
