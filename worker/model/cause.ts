// Why a key was enqueued. In Redis a cause is one word: a plain one such as `resync`, or escaped parts with colons
// between them.
import { type Context, ROOT_CONTEXT, type Span, trace } from '@opentelemetry/api';
import { traceparentOf } from '../../infra/telemetry/tracing.ts';
import type { ObjectName } from '../sdk/kind.ts';
import { displayKey, parseKey } from './key.ts';

const MAX_PART_LENGTH = 320;

/** `encodeURIComponent` throws on half of a surrogate pair. */
const escaped = (part: string): string =>
  encodeURIComponent(part.slice(0, MAX_PART_LENGTH).replace(/\p{Cs}/gu, '\ufffd'));

const word = (...parts: string[]): string => parts.map(escaped).join(':');

export function changeCause(kind: string, change: 'created' | 'updated' | 'deleted', key: string): string {
  return word(kind, change, key);
}

export function enqueueCause(controller: string, key: string): string {
  return word('enqueue', controller, key);
}

/** A requeue that a person asked for. */
export function requestCause(user: string): string {
  return word('request', user);
}

export function scheduleCause(schedule: string, time: Date): string {
  return word('schedule', schedule, time.toISOString());
}

/** A signed request to the trigger of this name. */
export function triggerCause(name: string): string {
  return word('trigger', name);
}

/** The part of a cause that names no object: a kind, or a plain word. */
export function causeType(cause: string): string {
  return cause.includes(':') ? cause.slice(0, cause.indexOf(':')) : cause;
}

const PLAIN = new Map([
  ['resync', 'resync'],
  ['relist', 'relist after a gap in the watch'],
  ['requeue', 'requeueAfter'],
  ['retry', 'retry after a failure'],
  ['interrupted', 'the previous run was interrupted'],
  ['turn', 'its turn at a lease, or a shared result is ready'],
  ['mode', "the cluster's mode changed"],
  ['lost-lock', 'the previous run lost its lock'],
]);

/** A cause in words, such as `ConfigMap shop/site deleted`. */
export function describeCause(cause: string): string {
  if (!cause.includes(':')) return PLAIN.get(cause) ?? cause;
  const [type, detail, key = ''] = cause.split(':').map(decodeURIComponent);
  if (type === 'request') return `requeued by ${detail}`;
  if (type === 'schedule') return `schedule "${detail}" at ${key}`;
  if (type === 'trigger') return `request to the trigger ${detail}`;
  if (type === 'enqueue') return `enqueued by ${detail} ${displayKey(key)}`;
  return `${type} ${displayKey(key)} ${detail}`;
}

/** The object whose change a cause is, or the key that enqueued. */
export function sourceOfCause(cause: string): { object?: ObjectName; controller?: string; key?: string } {
  const [type = '', detail = '', key] = cause.split(':').map(decodeURIComponent);
  if (key === undefined || type === 'schedule') return {};
  return type === 'enqueue' ? { controller: detail, key } : { object: { kind: type, ...parseKey(key) } };
}

/** Appends the span to a key's cause, as `cause@traceparent`, so that the run can continue the trace. */
export function tracedCause(cause: string, span: Span | undefined): string {
  const traceparent = traceparentOf(span);
  return traceparent ? `${cause}@${traceparent}` : cause;
}

export function parseCause(text: string): { cause: string; parent: Context } {
  if (!text.includes('@')) return { cause: text, parent: ROOT_CONTEXT };
  const [cause = '', traceparent = ''] = text.split('@');
  const [, traceId = '', spanId = '', flags] = traceparent.split('-');
  const ids = { traceId, spanId, traceFlags: Number(flags), isRemote: true };
  return { cause, parent: trace.setSpanContext(ROOT_CONTEXT, ids) };
}
