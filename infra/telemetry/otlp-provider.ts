// OpenTelemetry's SDK and exporter. They are slow to load, so this module is imported only when tracing is on.

import { context, trace } from '@opentelemetry/api';
import { AsyncLocalStorageContextManager } from '@opentelemetry/context-async-hooks';
import { OTLPTraceExporter } from '@opentelemetry/exporter-trace-otlp-proto';
import {
  defaultResource,
  detectResources,
  envDetector,
  resourceFromAttributes,
} from '@opentelemetry/resources';
import { BasicTracerProvider, BatchSpanProcessor, type SpanExporter } from '@opentelemetry/sdk-trace-base';
import type { Logger } from './log.ts';
import { messageOf } from './message.ts';

/** Logs an outage of the collector once. */
function loggingExporter(log: Logger): SpanExporter {
  const exporter = new OTLPTraceExporter();
  let failing = false;
  return {
    export(spans, done) {
      exporter.export(spans, (result) => {
        if (result.error && !failing) log.warn(`Spans are being dropped: ${messageOf(result.error)}`);
        failing = result.error !== undefined;
        done(result);
      });
    },
    shutdown: () => exporter.shutdown(),
  };
}

/** Makes an OTLP exporter the process's tracer provider, unless the user has preloaded one. */
export function registerOtlpProvider(log: Logger, version: string): BasicTracerProvider {
  const service = resourceFromAttributes({ 'service.name': 'longshore', 'service.version': version });
  const provider = new BasicTracerProvider({
    resource: defaultResource()
      .merge(service)
      .merge(detectResources({ detectors: [envDetector] })),
    spanProcessors: [new BatchSpanProcessor(loggingExporter(log))],
  });
  if (trace.setGlobalTracerProvider(provider)) {
    context.setGlobalContextManager(new AsyncLocalStorageContextManager().enable());
  }
  return provider;
}
