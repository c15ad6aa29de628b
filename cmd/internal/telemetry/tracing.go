package telemetry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/rs/zerolog"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
)

// StartTracing sets a tracer if the OTEL_ variables ask for one, and then wraps upstream to pass traceparent on.
func StartTracing(ctx context.Context, version string, rt *runtime.Config, upstream http.RoundTripper) (_ http.RoundTripper, stop func(), _ error) {
	if wanted, err := tracingWanted(); !wanted {
		return upstream, func() {}, err
	}
	rare := rt.Log.Sample(&zerolog.BurstSampler{Burst: 1, Period: time.Minute})
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { rare.Warn().Err(err).Msg("spans were not exported") }))
	exporter, err := otlptracehttp.New(ctx)
	if err != nil {
		return nil, nil, fmt.Errorf("setting up traces from the OTEL_ variables: %w", err)
	}
	service, err := resource.New(ctx, resource.WithTelemetrySDK(),
		resource.WithAttributes(attribute.String("service.name", "holdfast"), attribute.String("service.version", version)),
		resource.WithFromEnv())
	if err != nil {
		return nil, nil, fmt.Errorf("OTEL_RESOURCE_ATTRIBUTES: %w", err)
	}
	provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter), sdktrace.WithResource(service))
	rt.Tracer = spansOf(provider.Tracer("holdfast"))
	return propagating{upstream}, func() {
		last, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		defer cancel()
		if err := provider.Shutdown(last); err != nil {
			otel.Handle(err)
		}
	}, nil
}

// tracingWanted reads the standard variables that the SDK leaves to the program.
func tracingWanted() (bool, error) {
	otlp := func(name string) string {
		return cmp.Or(os.Getenv("OTEL_EXPORTER_OTLP_TRACES_"+name), os.Getenv("OTEL_EXPORTER_OTLP_"+name))
	}
	switch exporter := os.Getenv("OTEL_TRACES_EXPORTER"); {
	case strings.EqualFold(os.Getenv("OTEL_SDK_DISABLED"), "true"), exporter == "none", exporter == "" && otlp("ENDPOINT") == "":
		return false, nil
	case exporter != "" && exporter != "otlp":
		return false, errors.New("OTEL_TRACES_EXPORTER must be otlp or none")
	case otlp("PROTOCOL") != "" && otlp("PROTOCOL") != "http/protobuf":
		return false, errors.New("traces are sent over HTTP only; set OTEL_EXPORTER_OTLP_PROTOCOL to http/protobuf, and the endpoint to that port, usually 4318")
	}
	return true, nil
}

// spansOf names spans as OpenTelemetry's conventions for generative AI do.
func spansOf(tracer trace.Tracer) runtime.Tracer {
	return func(ctx context.Context, op runtime.Operation) (context.Context, func(error)) {
		operation, nameKey, kind := "invoke_agent", "gen_ai.agent.name", trace.SpanKindInternal
		switch op.Kind {
		case "model":
			operation, kind = "chat", trace.SpanKindClient
		case "tool":
			operation, nameKey = "execute_tool", "gen_ai.tool.name"
		}
		if op.Parent != "" {
			ctx = propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{"traceparent": op.Parent})
		}
		ctx, span := tracer.Start(ctx, operation+" "+op.Name, trace.WithSpanKind(kind), trace.WithAttributes(
			attribute.String("gen_ai.operation.name", operation), attribute.String(nameKey, op.Name),
			attribute.String("gen_ai.conversation.id", op.Session.ID),
			attribute.String("holdfast.space", op.Session.Space), attribute.String("holdfast.run.id", op.RunID)))
		return ctx, func(err error) {
			// An error's text may quote the conversation, so it stays out of the span.
			if err != nil && !errors.Is(err, context.Canceled) {
				span.SetStatus(codes.Error, "")
			}
			span.End()
		}
	}
}

// propagating tells an upstream which span its request belongs to.
type propagating struct{ http.RoundTripper }

func (p propagating) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	propagation.TraceContext{}.Inject(r.Context(), propagation.HeaderCarrier(r.Header))
	return p.RoundTripper.RoundTrip(r)
}
