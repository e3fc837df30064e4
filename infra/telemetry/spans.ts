import {
  type Attributes,
  context,
  type Context,
  isSpanContextValid,
  ROOT_CONTEXT,
  type Span,
  SpanKind,
  type SpanOptions,
  SpanStatusCode,
  trace,
} from '@opentelemetry/api';
import { messageOf } from './message.ts';

/** Does nothing until a provider is registered, by `startTracing` or by an SDK that the user preloads. */
export const tracer = trace.getTracer('longshore');

/** The W3C `traceparent` of a span, or undefined while nothing traces. */
function traceparentOf(span: Span | undefined): string | undefined {
  const ids = span?.spanContext();
  return ids && isSpanContextValid(ids)
    ? `00-${ids.traceId}-${ids.spanId}-0${ids.traceFlags & 1}`
    : undefined;
}

/** Appends the span to a key's cause, as `cause@traceparent`, so that the run can continue the trace. */
export function tracedCause(cause: string, span: Span | undefined): string {
  const traceparent = traceparentOf(span);
  return traceparent ? `${cause}@${traceparent}` : cause;
}

export function parseCause(text: string): { cause: string; parent: Context } {
  const [cause = '', traceparent] = text.split('@');
  if (!traceparent) return { cause, parent: ROOT_CONTEXT };
  const [, traceId = '', spanId = '', flags] = traceparent.split('-');
  const ids = { traceId, spanId, traceFlags: Number(flags), isRemote: true };
  return { cause, parent: trace.setSpanContext(ROOT_CONTEXT, ids) };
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
  return tracer.startActiveSpan(name, options, parent, async (span) => {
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
