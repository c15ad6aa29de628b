.PHONY: build
build:
	CGO_ENABLED=0 go build -o bin/holdfast ./cmd/holdfast
