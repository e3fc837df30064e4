// The responses about keys and their runs.

import { z } from 'zod';
import { count, inCluster, named, next, ofKey, time, Write } from './common.ts';

const failure = {
  error: z.string().describe('The last one'),
  failures: count.describe('In a row'),
};

export const FailingKey = named('FailingKey', {
  ...inCluster,
  ...ofKey,
  ...failure,
  retrying: z.boolean().describe('False after a terminal error: it rests until it changes or is requeued'),
  nextRunAt: time.nullable().describe('When its backoff ends'),
});
export type FailingKey = z.infer<typeof FailingKey>;

export const FailingPage = named('FailingPage', { items: z.array(FailingKey), total: count, next });
export type FailingPage = z.infer<typeof FailingPage>;

export const ObjectRef = named('ObjectRef', {
  kind: z.string(),
  namespace: ofKey.namespace,
  name: z.string(),
});
export type ObjectRef = z.infer<typeof ObjectRef>;

export const Run = named('Run', {
  startedAt: time,
  trigger: z.string().describe('The first of the causes that the run stood for'),
  cause: z
    .object({
      object: ObjectRef.nullable().describe('The one that changed, or that `key` works for'),
      key: z.object(ofKey).nullable().describe('The one that enqueued it'),
    })
    .describe('What `trigger` names'),
  worker: z.string(),
  waitedMs: z.number(),
  durationMs: z.number(),
  result: z.string(),
  error: z.string().nullable(),
  observed: z.boolean().describe('Its writes were shown and not sent'),
  writes: z.array(Write),
  moreWrites: count.describe('Writes beyond those listed'),
  repeats: count.describe('Runs just like it that came straight before, and are not listed'),
});
export type Run = z.infer<typeof Run>;

export const KeyState = z.object({
  state: z.enum(['idle', 'pending', 'queued', 'running', 'delayed']),
  nextRunAt: time.nullable().describe('When a delay ends'),
  failure: z.object(failure).nullable(),
});

export const KeyReport = named('KeyReport', {
  ...inCluster,
  ...ofKey,
  object: ObjectRef.nullable().describe('The one that it works for'),
  exists: z.boolean().nullable().describe('Whether the mirror has the object. Null if it cannot tell'),
  ...KeyState.shape,
  runs: z.array(Run).describe('The most recent ones, newest first'),
});
export type KeyReport = z.infer<typeof KeyReport>;

export const ObservedPage = named('ObservedPage', {
  items: z.array(
    z.object({
      ...ofKey,
      remote: z.boolean().describe('The key runs in another cluster, such as the hub'),
      at: time,
      writes: z.array(Write),
      moreWrites: count,
    }),
  ),
  total: count,
  next,
  incomplete: z.string().nullable().describe('Why the list may lack writes'),
});
export type ObservedPage = z.infer<typeof ObservedPage>;

export const Requeued = named('Requeued', {
  clusters: count,
  keys: count.describe('Keys that were named or failing'),
  controllers: count.describe('Controllers, counted in each cluster, of which every key will run'),
  paused: count.describe('Of the clusters, those in which nothing runs until they are resumed'),
});
export type Requeued = z.infer<typeof Requeued>;
