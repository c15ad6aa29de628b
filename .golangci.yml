version: "2"
linters:
  default: standard
  enable: [bodyclose, depguard, errorlint, misspell, revive, unconvert, unparam, wastedassign]
  exclusions:
    presets: [std-error-handling]
  settings:
    revive:
      rules:
        - name: exported
        - name: package-comments
        - name: error-return
        - name: indent-error-flow
        - name: receiver-naming
    depguard:
      # Imports go one way: cmd → gateway → runtime → protocol. Tests may reach further for real parts.
      rules:
        protocol:
          files: ["${config-path}/protocol/**", "!$test"]
          deny:
            - { pkg: github.com/holdfast-gateway/holdfast, desc: protocol imports nothing of ours }
        runtime:
          files: ["${config-path}/runtime/**", "!$test"]
          deny:
            - { pkg: github.com/holdfast-gateway/holdfast/gateway, desc: runtime lies below gateway }
            - { pkg: github.com/holdfast-gateway/holdfast/cmd, desc: runtime lies below cmd }
        runtime-core:
          files: ["${config-path}/runtime/*.go", "!$test"]
          deny:
            - { pkg: net/http, desc: the runtime knows no transport }
            - { pkg: github.com/coder/websocket, desc: the runtime knows no transport }
            - { pkg: github.com/holdfast-gateway/holdfast/runtime/, desc: only cmd picks a store or an agent }
        gateway:
          files: ["${config-path}/gateway/**", "!$test"]
          deny:
            - { pkg: github.com/holdfast-gateway/holdfast/cmd, desc: gateway lies below cmd }
            - { pkg: github.com/holdfast-gateway/holdfast/runtime/, desc: only cmd picks a store or an agent }
        gateway-core:
          files: ["${config-path}/gateway/*.go", "!$test"]
          deny:
            - { pkg: github.com/coder/websocket, desc: only gateway/internal/wire touches the bytes of a socket }
        wire:
          files: ["${config-path}/gateway/internal/wire/**", "!$test"]
          deny:
            - { pkg: github.com/holdfast-gateway/holdfast/runtime, desc: wire knows no session }
            - { pkg: github.com/holdfast-gateway/holdfast/gateway, desc: wire lies below gateway }
        embeddable:
          files: ["${config-path}/gateway/*.go", "${config-path}/runtime/*.go", "!$test"]
          deny:
            - { pkg: github.com/prometheus, desc: wire it in cmd }
            - { pkg: go.opentelemetry.io, desc: wire it in cmd }
            - { pkg: github.com/golang-jwt, desc: wire it in cmd }
formatters:
  enable: [gofmt, goimports]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
