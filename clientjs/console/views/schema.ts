/** The keywords of JSON Schema that choose a control, or explain a refusal. The server checks them all. */
export interface Schema {
  type?: unknown
  enum?: unknown
  const?: unknown
  title?: unknown
  description?: unknown
  default?: unknown
  properties?: Record<string, Schema | null>
  required?: unknown
  $defs?: unknown
  $ref?: unknown
  allOf?: unknown
  anyOf?: unknown
  oneOf?: unknown
  /** Set by `simplify` if null fits too. */
  nullable?: boolean
}

/** A schema that refers to itself is followed this far. */
const maxSteps = 8

/** Follows `$ref`, and unwraps what Pydantic and Zod write for an optional value or a choice. */
export function simplify(schema: Schema, root: Schema, steps = maxSteps): Schema {
  if (!steps) return schema
  const { $ref, allOf, anyOf, oneOf, ...own } = schema
  const merge = (inner: unknown, outer: Schema = own) =>
    // An inner title names a type, not this value.
    simplify({ ...(inner as Schema), title: undefined, ...outer }, root, steps - 1)
  if (typeof $ref === 'string' && $ref.startsWith('#/')) {
    const path = $ref.slice(2).split('/')
    return merge(path.reduce((at: unknown, name) => (at as Record<string, unknown>)?.[name], root))
  }
  if (Array.isArray(allOf) && allOf.length === 1) return merge(allOf[0])
  const either = anyOf ?? oneOf ?? (Array.isArray(own.type) && own.type.map((type) => ({ type })))
  if (!Array.isArray(either)) return 'const' in own ? { ...own, enum: [own.const] } : schema
  const others = either.filter((it) => it?.type !== 'null')
  const nullable = others.length < either.length
  if (others.length === 1) {
    const { type: _, ...untyped } = own
    return merge(others[0], { ...untyped, nullable })
  }
  if (others.some((it) => it?.const === undefined)) return schema
  return { ...own, nullable, enum: others.map((it) => it.const) }
}

const nouns: Record<string, string> = {
  string: 'text',
  number: 'a number',
  integer: 'a whole number',
}

const rules = {
  minimum: 'at least %',
  exclusiveMinimum: 'more than %',
  maximum: 'at most %',
  exclusiveMaximum: 'less than %',
  multipleOf: 'a multiple of %',
  minLength: 'at least % characters long',
  maxLength: 'at most % characters long',
  format: 'a valid %',
  pattern: 'in the pattern %',
}

/** Says what fits a schema that has a control of its own, such as “a whole number, at least 1”. */
export function expectation(schema: Schema) {
  const limits = Object.entries(rules).flatMap(([keyword, words]) =>
    keyword in schema ? words.replace('%', () => String(schema[keyword as keyof Schema])) : [],
  )
  return [nouns[String(schema.type)] ?? 'one of the choices', ...limits].join(', ')
}
