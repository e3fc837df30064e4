// An OTLP collector over HTTP on loopback, which decodes just the fields of a span that the tests read.
import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { buffer } from 'node:stream/consumers';

export interface CollectedSpan {
  name: string;
  traceId: string;
  spanId: string;
  parentId?: string;
  attributes: Record<string, string>;
  error?: string;
}

/** The length-delimited values of one field of a protobuf message. */
function field(message: Buffer | undefined = Buffer.alloc(0), wanted: number): Buffer[] {
  const values: Buffer[] = [];
  let at = 0;
  function varint(): number {
    const byte = message[at++]!;
    return byte < 128 ? byte : byte - 128 + 128 * varint();
  }
  while (at < message.length) {
    const tag = varint();
    const type = tag & 7;
    if (type === 0) varint();
    const length = type === 2 ? varint() : ({ 1: 8, 5: 4 }[type] ?? 0);
    if (type === 2 && tag >> 3 === wanted) values.push(message.subarray(at, at + length));
    at += length;
  }
  return values;
}

function spanOf(span: Buffer): CollectedSpan {
  const pairs = field(span, 9).map((pair) => [field(pair, 1), field(field(pair, 2)[0], 1)].map(String));
  return {
    traceId: field(span, 1)[0]!.toString('hex'),
    spanId: field(span, 2)[0]!.toString('hex'),
    parentId: field(span, 4)[0]?.toString('hex'),
    name: String(field(span, 5)),
    attributes: Object.fromEntries(pairs),
    error: field(field(span, 15)[0], 2)[0]?.toString(),
  };
}

export async function startSpanCollector() {
  const spans: CollectedSpan[] = [];
  const server = createServer((request, response) => {
    void buffer(request).then((body) => {
      const scopes = field(body, 1).flatMap((resource) => field(resource, 2));
      spans.push(...scopes.flatMap((scope) => field(scope, 2)).map(spanOf));
      response.end();
    });
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return {
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`,
    spans,
    /** The names of the spans from the root of its trace down to this one. */
    pathTo(span: CollectedSpan | undefined): string[] {
      if (!span) return [];
      const { traceId, parentId } = span;
      const parent = spans.find((other) => other.traceId === traceId && other.spanId === parentId);
      return [...this.pathTo(parent), span.name];
    },
    close() {
      server.close().closeAllConnections();
    },
  };
}
