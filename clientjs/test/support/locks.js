/** Web Locks for Node 20, which has none: exclusive locks, `signal` and `steal`. Chromium's are tested too. */
export function createLocks() {
  const lines = new Map()
  const refuse = (request) => request.reject(new DOMException('aborted', 'AbortError'))

  function grant(line) {
    const [request] = line
    if (!request || request.granted) return
    request.granted = true
    new Promise((resolve) => setImmediate(resolve)).then(request.callback).then((result) => {
      if (line[0] === request) line.shift()
      request.resolve(result)
      grant(line)
    })
  }

  return {
    request: (name, options, callback = options) =>
      new Promise((resolve, reject) => {
        const line = lines.get(name) ?? lines.set(name, []).get(name)
        const request = { callback, resolve, reject }
        if (options.steal && line.length) refuse(line.splice(0, 1, request)[0])
        else line.push(request)
        options.signal?.addEventListener('abort', () => {
          if (!request.granted) refuse(line.splice(line.indexOf(request), 1)[0])
        })
        grant(line)
      }),
  }
}
