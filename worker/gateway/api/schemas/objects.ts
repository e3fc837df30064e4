// The response about one object: its state, the keys that work for it, and its timeline.

import { z } from 'zod';
import { count, inCluster, named, ofKey, time } from './common.ts';
import { KeyState, ObjectRef, Run } from './keys.ts';

const Condition = named('Condition', {
  type: z.string(),
  status: z.string(),
  reason: z.string().nullable(),
  message: z.string().nullable(),
  since: time.nullable(),
});

export const TimelineEntry = z.discriminatedUnion('type', [
  z.object({
    type: z.literal('condition'),
    at: time,
    condition: Condition.omit({ since: true }),
  }),
  z.object({
    type: z.literal('event'),
    at: time,
    event: z.object({
      type: z.enum(['Normal', 'Warning']),
      reason: z.string(),
      message: z.string(),
      controller: z.string(),
      regarding: ObjectRef,
      observed: z.boolean().describe('It was shown and not sent'),
    }),
  }),
  z.object({ type: z.literal('run'), at: time, key: z.object(ofKey), run: Run }),
]);
export type TimelineEntry = z.infer<typeof TimelineEntry>;

export const ObjectReport = named('ObjectReport', {
  ...inCluster,
  ...ObjectRef.shape,
  exists: z.boolean().nullable().describe('Null if the mirror cannot tell, and `unknown` says why'),
  unknown: z.string().nullable(),
  state: z
    .enum(['failing', 'not-ready', 'progressing', 'waiting', 'ready'])
    .nullable()
    .describe('Null when nothing can tell'),
  reason: z.string().nullable(),
  message: z.string().nullable(),
  conditions: z.array(Condition),
  owners: z.array(ObjectRef).describe('From its owner references, the controller first'),
  keys: z
    .array(z.object({ ...ofKey, ...KeyState.shape }))
    .describe(
      'At most 50 of those that work for it or for its revisions: failing ones first, then busy ones',
    ),
  moreKeys: count.describe('Keys beyond those listed'),
  timeline: z
    .array(TimelineEntry)
    .describe('Newest first. Of many runs, those that failed or wrote are kept'),
  moreRuns: count.describe('Runs that were read and left out'),
});
export type ObjectReport = z.infer<typeof ObjectReport>;
