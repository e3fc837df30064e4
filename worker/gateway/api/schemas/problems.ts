// The responses about objects that are not in their declared state.

import { z } from 'zod';
import { count, inCluster, named, next, ofKey, time } from './common.ts';

export const ProblemState = z
  .enum(['failing', 'not-ready', 'progressing', 'waiting'])
  .describe(
    'failing: the last run of a key that works for it threw. not-ready: its conditions say so. progressing: it is only under way. waiting: it is due, and has not run yet',
  );
export type ProblemState = z.infer<typeof ProblemState>;

const { controller, namespace, name } = ofKey;

export const ObjectProblem = named('ObjectProblem', {
  ...inCluster,
  kind: z
    .string()
    .nullable()
    .describe("Null for a key that stands for no object. The name is then the key's"),
  namespace,
  name,
  controller,
  key: z.object({ namespace, name }).nullable().describe('The key that fails or waits'),
  state: ProblemState,
  reason: z.string().describe('One word, as in a condition'),
  message: z.string(),
  since: time.nullable().describe('Null if it is not known'),
  retrying: z
    .boolean()
    .describe('A run is due, under way or planned. If not, it rests until a change or a requeue'),
  nextRunAt: time.nullable().describe('When its backoff or its delay ends'),
});
export type ObjectProblem = z.infer<typeof ObjectProblem>;

export const ProblemPage = named('ProblemPage', {
  items: z.array(ObjectProblem),
  total: count,
  next,
  incomplete: z.string().nullable().describe('Why objects may be missing from the list'),
});
export type ProblemPage = z.infer<typeof ProblemPage>;
