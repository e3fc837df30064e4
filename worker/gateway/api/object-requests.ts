// The requests that name an object. They are strict, as those of requests.ts are.

import { z } from 'zod';
import { KeyQuery, ScopeQuery } from './requests.ts';

const { controller, namespace, name } = KeyQuery.shape;
const kind = name.max(253).optional();

export const ObjectQuery = z.strictObject({
  kind: kind.describe('As kubectl takes it. Without it, the name must be that of one watched object'),
  namespace,
  name,
});

export const Requeue = z
  .strictObject({
    ...ScopeQuery.shape,
    controller: controller.optional(),
    kind: kind.describe('Makes `name` that of an object, of which every key runs'),
    namespace,
    name: name.optional().describe('One key or object. Needs `cluster`, and `controller` or `kind`'),
    failing: z.boolean().optional().describe('Only the keys whose last run failed'),
  })
  .refine((it) => it.cluster !== undefined || it.failing, 'needs a cluster, or failing: true')
  .refine((it) => it.name !== undefined || it.namespace === undefined, 'needs a name with its namespace')
  .refine((it) => it.name !== undefined || it.kind === undefined, 'needs a name with its kind')
  .refine(
    (it) => it.name === undefined || (it.controller ?? it.kind),
    'needs a controller or a kind with its name',
  )
  .refine((it) => it.name === undefined || !it.failing, 'takes a name or failing, not both');
export type Requeue = z.infer<typeof Requeue>;
