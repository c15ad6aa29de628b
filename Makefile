# Needs Go. "test", "lint" and "dist" also need Node; CONTRIBUTING.md has the whole list.

GOLANGCI  := github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
PLATFORMS := linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64
# Releases, end-to-end tests and the benchmark all use this build. With cgo, Pebble would turn to C.
GO_BUILD  := CGO_ENABLED=0 go build
MODULES   := clientjs/node_modules/.package-lock.json
PEERS     := cmd/bench/node/node_modules/.package-lock.json
# The end-to-end tests that run a second time, against a server with the race detector.
RACE_E2E  := Flap|Readers|Resume|Socket|SIGTERM|Silent|Postgres|Stalled|Limit
# The last commit that wrote format 1. The tests of the upgrade run its binary.
FORMAT1   := ac8e117
# Python's frameworks and linters, about 400 MB.
VENV      := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/holdfast-agents

.PHONY: build example test test-quick test-long test-agents test-browsers test-live test-install lint lint-python bench client dist tools venv clean

build:
	$(GO_BUILD) -o bin/holdfast ./cmd/holdfast

# The assistant of clientjs/examples. It runs until Ctrl-C.
example: $(MODULES) build
	cd clientjs && npm run --silent example:assistant -- "$(CURDIR)/bin/holdfast"

test: tools $(MODULES) build bin/holdfast-format1
	go test -race $$(go list ./... | grep -v /cmd/e2e)
	go test -race -count=1 -parallel=4 ./cmd/e2e
	go build -race -o bin/holdfast-race ./cmd/holdfast
	GORACE='halt_on_error=1 atexit_sleep_ms=0' HOLDFAST_TEST_BINARY=$(CURDIR)/bin/holdfast-race \
		go test -race -count=1 -parallel=4 -run '$(RACE_E2E)' ./cmd/e2e
	cd clientjs && npm test

# The in-process tests: no race detector, no built binary, no PostgreSQL and no Node.
test-quick:
	CGO_ENABLED=0 go test -short $$(go list ./... | grep -v /cmd/e2e)

# The seeded tests at their full length.
test-long: export HOLDFAST_TEST_LONG := 1
test-long: $(MODULES) build
	go test -count=1 -timeout=30m -parallel=4 -run 'Failovers|AISDKRoute' ./cmd/e2e
	go test -count=1 -timeout=30m -run 'WebhooksOfEachRun' ./cmd/e2e
	go test -count=1 -parallel=2 -run 'AGreedyUser' ./cmd/e2e
	go test -count=1 -run 'BoundedMemory' ./runtime/agent/mcp
	cd clientjs && npm test -- test/converge
	cd clientjs && npm test -- test/browser/markdown.test.js
	cd clientjs && npm test -- test/browser/assistant.test.js

# Pydantic AI and LangGraph behind the binary. HOLDFAST_TEST_LONG=1 tries 100 moments of each fault.
test-agents: venv build
	HOLDFAST_TEST_PYTHON=$(VENV)/bin/python CGO_ENABLED=0 go test -tags agents -count=1 -timeout=30m -run '^TestPython' ./cmd/e2e

# The console in Debian's Firefox and WebKitGTK.
test-browsers: $(MODULES) build
	cd clientjs && npm run test:browsers

# A real model and a real Python agent. The first run downloads about 1 GB.
test-live: build
	cmd/e2e/live/run.sh

# Each way to install, tried outside the checkout. It takes what is committed.
test-install: dist
	go test -tags install -count=1 -timeout=30m -run Install -v ./cmd/e2e
	cd clientjs && npm run test:pack

lint: bin/golangci-lint $(MODULES) $(PEERS)
	bin/golangci-lint run --build-tags agents,live,install ./...
	cd cmd/bench && ../../bin/golangci-lint run ./... && CGO_ENABLED=0 go test ./...
	go mod tidy -diff
	cd clientjs && npm run build:lib && npm run lint && npm run check:console
	cd cmd/bench/node && ../../../clientjs/node_modules/.bin/biome check . && ../../../clientjs/node_modules/.bin/tsc

lint-python: venv
	$(VENV)/bin/ruff check --no-cache cmd && $(VENV)/bin/ruff format --no-cache --check cmd
	set -e; for example in cmd/examples/*/agent.py; do $(VENV)/bin/mypy --strict --cache-dir $(VENV)/mypy $$example; done

bench: build $(MODULES) $(PEERS)
	cd clientjs && npm run --silent build:lib
	$(GO_BUILD) -C cmd/bench -o ../../bin/bench .
	bin/bench --server bin/holdfast --node cmd/bench/node --chart docs/bench.svg $(ARGS)

client: $(MODULES)
	mkdir -p dist && cd clientjs && npm pack --silent --pack-destination ../dist

dist: client
	set -e; for platform in $(PLATFORMS); do \
		os=$${platform%/*} arch=$${platform#*/}; name=holdfast-$$os-$$arch; \
		GOOS=$$os GOARCH=$$arch $(GO_BUILD) -trimpath -buildvcs=true -ldflags='-s -w' -o dist/$$name/ ./cmd/holdfast; \
		cp LICENSE README.md dist/$$name; \
		tar -C dist -czf dist/$$name.tar.gz $$name; rm -r dist/$$name; \
	done
	cd dist && shasum -a 256 *.tar.gz *.tgz > SHA256SUMS

tools:
	@.ci/check-tools

venv:
	test -x $(VENV)/bin/pip || python3 -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --disable-pip-version-check --requirement cmd/e2e/agents/requirements.txt

$(MODULES) $(PEERS): %/node_modules/.package-lock.json: %/package-lock.json
	cd $* && npm ci --no-audit --no-fund --loglevel=error

bin/holdfast-format1:
	rm -rf $@.src && mkdir -p $@.src
	git archive --output=$@.src/source.tar $(FORMAT1) && tar -C $@.src -xf $@.src/source.tar
	$(GO_BUILD) -C $@.src -buildvcs=false -o $(CURDIR)/$@ ./cmd/holdfast
	rm -r $@.src

bin/golangci-lint:
	GOBIN=$(CURDIR)/bin go install $(GOLANGCI)

clean:
	rm -rf bin dist clientjs/dist
