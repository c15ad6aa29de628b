// Package telemetry turns what the runtime and the gateway observe into Prometheus
// metrics and OpenTelemetry traces. No other package imports those libraries.
package telemetry
