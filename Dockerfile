# Untested: no image has been built from this file yet.
FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -ldflags='-s -w' -o /out/holdfast ./cmd/holdfast && mkdir /out/data

# A shell is needed for MCP servers that run as children.
FROM alpine:3
COPY --from=build /out/holdfast /holdfast
COPY --from=build --chown=nobody:nobody /out/data /data
# This address is not loopback, so the server starts only once auth is set up.
ENV HOLDFAST_LISTEN=0.0.0.0:8080 HOLDFAST_STORE=/data/store
USER nobody
VOLUME /data
EXPOSE 8080
ENTRYPOINT ["/holdfast"]
CMD ["serve"]
