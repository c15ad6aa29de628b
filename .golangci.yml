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
        # Inside runtime, each package lists those that it may import. docs/architecture.md has the map.
        store:
          files: ["${config-path}/runtime/store/*.go", "!$test"]
          list-mode: lax
          deny:
            - { pkg: github.com/holdfast-gateway/holdfast/runtime, desc: it may import only what its rule allows }
            - { pkg: net/http, desc: the runtime knows no transport }
        types:
          files: ["${config-path}/runtime/types/*.go", "!$test"]
          list-mode: lax
          deny:
            - { pkg: github.com/holdfast-gateway/holdfast/runtime, desc: it may import only what its rule allows }
            - { pkg: net/http, desc: the runtime knows no transport }
        logqueue:
          files: ["${config-path}/runtime/logqueue/*.go", "!$test"]
          deny:
            - { pkg: github.com/holdfast-gateway/holdfast, desc: logqueue imports nothing of ours }
        signed:
          files: ["${config-path}/runtime/signed/*.go", "!$test"]
          deny:
            - { pkg: github.com/holdfast-gateway/holdfast, desc: signed imports nothing of ours }
        hook:
          files: ["${config-path}/runtime/hook/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/holdfast-gateway/holdfast/runtime/signed$
            - github.com/holdfast-gateway/holdfast/runtime/types$
          deny:
            - { pkg: github.com/holdfast-gateway/holdfast/runtime, desc: it may import only what its rule allows }
        vetting:
          files: ["${config-path}/runtime/internal/vetting/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/holdfast-gateway/holdfast/runtime/internal/files$
            - github.com/holdfast-gateway/holdfast/runtime/store$
            - github.com/holdfast-gateway/holdfast/runtime/types$
            - github.com/holdfast-gateway/holdfast/runtime/internal/machine$
            - github.com/holdfast-gateway/holdfast/runtime/internal/logread$
          deny:
            - { pkg: github.com/holdfast-gateway/holdfast/runtime, desc: it may import only what its rule allows }
            - { pkg: net/http, desc: the runtime knows no transport }
        pacing:
          files: ["${config-path}/runtime/internal/pacing/*.go", "!$test"]
          list-mode: lax
          deny:
            - { pkg: github.com/holdfast-gateway/holdfast/runtime, desc: it may import only what its rule allows }
            - { pkg: net/http, desc: the runtime knows no transport }
        leaves:
          files: ["${config-path}/runtime/internal/{admission,budget,ticket}/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/holdfast-gateway/holdfast/runtime/store$
          deny:
            - { pkg: github.com/holdfast-gateway/holdfast/runtime, desc: it may import only what its rule allows }
        eventlog:
          files: ["${config-path}/runtime/internal/eventlog/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/holdfast-gateway/holdfast/runtime/store$
          deny:
            - { pkg: github.com/holdfast-gateway/holdfast/runtime, desc: it may import only what its rule allows }
            - { pkg: net/http, desc: the runtime knows no transport }
        machine:
          files: ["${config-path}/runtime/internal/machine/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/holdfast-gateway/holdfast/runtime/store$
            - github.com/holdfast-gateway/holdfast/runtime/types$
            - github.com/holdfast-gateway/holdfast/runtime/internal/eventlog$
          deny:
            - { pkg: github.com/holdfast-gateway/holdfast/runtime, desc: it may import only what its rule allows }
            - { pkg: net/http, desc: the runtime knows no transport }
            - { pkg: context, desc: the machine is pure }
            - { pkg: sync, desc: the machine is pure }
            - { pkg: time, desc: the machine is pure }
            - { pkg: os, desc: the machine is pure }
            - { pkg: crypto/rand, desc: the machine is pure }
            - { pkg: math/rand, desc: the machine is pure }
        logread:
          files: ["${config-path}/runtime/internal/logread/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/holdfast-gateway/holdfast/runtime/store$
            - github.com/holdfast-gateway/holdfast/runtime/types$
            - github.com/holdfast-gateway/holdfast/runtime/internal/budget$
            - github.com/holdfast-gateway/holdfast/runtime/internal/eventlog$
            - github.com/holdfast-gateway/holdfast/runtime/internal/machine$
          deny:
            - { pkg: github.com/holdfast-gateway/holdfast/runtime, desc: it may import only what its rule allows }
            - { pkg: net/http, desc: the runtime knows no transport }
        listing:
          files: ["${config-path}/runtime/internal/listing/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/holdfast-gateway/holdfast/runtime/store$
            - github.com/holdfast-gateway/holdfast/runtime/internal/machine$
            - github.com/holdfast-gateway/holdfast/runtime/internal/logread$
          deny:
            - { pkg: github.com/holdfast-gateway/holdfast/runtime, desc: it may import only what its rule allows }
            - { pkg: net/http, desc: the runtime knows no transport }
        transact:
          files: ["${config-path}/runtime/internal/transact/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/holdfast-gateway/holdfast/runtime/store$
            - github.com/holdfast-gateway/holdfast/runtime/internal/eventlog$
            - github.com/holdfast-gateway/holdfast/runtime/internal/machine$
            - github.com/holdfast-gateway/holdfast/runtime/internal/logread$
          deny:
            - { pkg: github.com/holdfast-gateway/holdfast/runtime, desc: it may import only what its rule allows }
            - { pkg: net/http, desc: the runtime knows no transport }
        files:
          files: ["${config-path}/runtime/internal/files/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/holdfast-gateway/holdfast/runtime/store$
            - github.com/holdfast-gateway/holdfast/runtime/internal/machine$
            - github.com/holdfast-gateway/holdfast/runtime/internal/logread$
          deny:
            - { pkg: github.com/holdfast-gateway/holdfast/runtime, desc: it may import only what its rule allows }
        maintenance:
          files: ["${config-path}/runtime/internal/maintenance/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/holdfast-gateway/holdfast/runtime/internal/files$
            - github.com/holdfast-gateway/holdfast/runtime/store$
            - github.com/holdfast-gateway/holdfast/runtime/internal/eventlog$
            - github.com/holdfast-gateway/holdfast/runtime/internal/machine$
            - github.com/holdfast-gateway/holdfast/runtime/internal/logread$
          deny:
            - { pkg: github.com/holdfast-gateway/holdfast/runtime, desc: it may import only what its rule allows }
            - { pkg: net/http, desc: the runtime knows no transport }
        webhooks:
          files: ["${config-path}/runtime/internal/webhooks/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/holdfast-gateway/holdfast/runtime/store$
            - github.com/holdfast-gateway/holdfast/runtime/types$
          deny:
            - { pkg: github.com/holdfast-gateway/holdfast/runtime, desc: it may import only what its rule allows }
            - { pkg: net/http, desc: the runtime knows no transport }
        archive:
          files: ["${config-path}/runtime/internal/archive/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/holdfast-gateway/holdfast/runtime/internal/files$
            - github.com/holdfast-gateway/holdfast/runtime/store$
            - github.com/holdfast-gateway/holdfast/runtime/internal/eventlog$
            - github.com/holdfast-gateway/holdfast/runtime/internal/machine$
            - github.com/holdfast-gateway/holdfast/runtime/internal/logread$
            - github.com/holdfast-gateway/holdfast/runtime/internal/transact$
          deny:
            - { pkg: github.com/holdfast-gateway/holdfast/runtime, desc: it may import only what its rule allows }
            - { pkg: net/http, desc: the runtime knows no transport }
        stores:
          files: ["${config-path}/runtime/store/*/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/holdfast-gateway/holdfast/runtime/logqueue$
            - github.com/holdfast-gateway/holdfast/runtime/store$
            - github.com/holdfast-gateway/holdfast/runtime/internal/archive$
          deny:
            - { pkg: github.com/holdfast-gateway/holdfast/runtime, desc: a store lies below the runtime }
        runtime-core:
          files: ["${config-path}/runtime/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/holdfast-gateway/holdfast/runtime/logqueue$
            - github.com/holdfast-gateway/holdfast/runtime/store$
            - github.com/holdfast-gateway/holdfast/runtime/types$
            - github.com/holdfast-gateway/holdfast/runtime/internal/
          deny:
            - { pkg: net/http, desc: the runtime knows no transport }
            - { pkg: github.com/coder/websocket, desc: the runtime knows no transport }
            - { pkg: github.com/holdfast-gateway/holdfast/runtime, desc: only cmd picks a store or an agent }
        gateway:
          files: ["${config-path}/gateway/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/holdfast-gateway/holdfast/runtime/logqueue$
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
        control:
          files: ["${config-path}/cmd/internal/{control,conns}/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/holdfast-gateway/holdfast/runtime/store/embedded$
          deny:
            - { pkg: github.com/holdfast-gateway/holdfast, desc: it may import only what its rule allows }
        telemetry:
          files: ["${config-path}/cmd/internal/telemetry/*.go", "!$test"]
          deny:
            - { pkg: github.com/holdfast-gateway/holdfast/cmd, desc: only cmd/holdfast wires the parts }
        embeddable:
          files: ["${config-path}/gateway/*.go", "${config-path}/runtime/*.go", "!$test"]
          deny:
            - { pkg: github.com/prometheus, desc: wire it in cmd/internal/telemetry }
            - { pkg: go.opentelemetry.io, desc: wire it in cmd/internal/telemetry }
            - { pkg: github.com/golang-jwt, desc: wire it in cmd }
formatters:
  enable: [gofmt, goimports]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
