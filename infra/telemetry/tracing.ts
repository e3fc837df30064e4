// Tracing with OpenTelemetry. It is off, and its SDK is not loaded, unless the standard variables name a collector.

import {
  type Attributes,
  context,
  type Context,
  isSpanContextValid,
  type Span,
  SpanKind,
  type SpanOptions,
  SpanStatusCode,
  trace,
  type Tracer,
} from '@opentelemetry/api';
import { settlesWithin } from '../primitives/waiting.ts';
import type { Logger } from './log.ts';
import { messageOf } from './message.ts';

/**
 * Does nothing until a provider is registered, by `startTracing` or by the user's own SDK. Do not keep the result: it
 * would miss a provider that is registered later through another copy of the API.
 */
export function getTracer(): Tracer {
  return trace.getTracer('longshore');
}

export function markFailed(span: Span, message: string | undefined): void {
  span.setStatus({ code: SpanStatusCode.ERROR, message });
}

/** Runs `work` as the active span, so that the spans which it starts are children. */
export function inSpan<T>(
  name: string,
  options: SpanOptions,
  parent: Context,
  work: (span: Span) => Promise<T>,
): Promise<T> {
  return getTracer().startActiveSpan(name, options, parent, async (span) => {
    try {
      return await work(span);
    } catch (error) {
      markFailed(span, messageOf(error));
      throw error;
    } finally {
      span.end();
    }
  });
}

/** Traces an outgoing request if it is part of a trace. Others, such as a watcher's own, start none. */
export function inClientSpan<T>(
  describe: () => [name: string, attributes: Attributes],
  send: (traceparent?: string) => Promise<T>,
): Promise<T> {
  if (!trace.getActiveSpan()?.isRecording()) return send();
  const [name, attributes] = describe();
  const options = { kind: SpanKind.CLIENT, attributes };
  return inSpan(name, options, context.active(), (span) => send(traceparentOf(span)));
}

const FLUSH_LIMIT_MS = 2000;

export interface Tracing {
  /** Sends the spans that have ended. It gives up on a slow collector, and never rejects. */
  flush(): Promise<void>;
}

let started: Promise<Tracing> | undefined;

/** Exports this process's spans if OpenTelemetry's standard variables name a collector. The first call counts. */
export function startTracing(log: Logger, version: string): Promise<Tracing> {
  return (started ??= start(log, version));
}

async function start(log: Logger, version: string): Promise<Tracing> {
  const off: Tracing = { flush: () => Promise.resolve() };
  const { env } = process;
  const endpoint = env.OTEL_EXPORTER_OTLP_TRACES_ENDPOINT || env.OTEL_EXPORTER_OTLP_ENDPOINT;
  if (!endpoint || env.OTEL_SDK_DISABLED?.toLowerCase() === 'true' || env.OTEL_TRACES_EXPORTER === 'none') {
    return off;
  }
  // These variables are often injected into every pod, so a value that does not suit must not stop the work.
  const protocol = env.OTEL_EXPORTER_OTLP_TRACES_PROTOCOL || env.OTEL_EXPORTER_OTLP_PROTOCOL;
  if (protocol && protocol !== 'http/protobuf') {
    log.warn(`Tracing is off: OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf, not ${protocol}`);
    return off;
  }
  if (!/^https?:\/\//i.test(endpoint) || !URL.canParse(endpoint)) {
    log.warn('Tracing is off: OTEL_EXPORTER_OTLP_ENDPOINT must be an http:// or https:// URL');
    return off;
  }

  const provider = (await import('./otlp-provider.ts')).registerOtlpProvider(log, version);
  return {
    async flush() {
      // The exporter logs its own failures.
      await settlesWithin(provider.forceFlush(), FLUSH_LIMIT_MS);
    },
  };
}

/** The W3C `traceparent` of a span, or undefined while nothing traces. */
export function traceparentOf(span: Span | undefined): string | undefined {
  const ids = span?.spanContext();
  return ids && isSpanContextValid(ids)
    ? `00-${ids.traceId}-${ids.spanId}-0${ids.traceFlags & 1}`
    : undefined;
}
