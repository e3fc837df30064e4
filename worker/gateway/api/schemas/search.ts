// The response to a search for objects by name.

import { z } from 'zod';
import { inCluster, named, next } from './common.ts';
import { ObjectRef } from './keys.ts';
import { ObjectReport } from './objects.ts';

export const SearchPage = named('SearchPage', {
  items: z
    .array(
      z.object({
        ...inCluster,
        ...ObjectRef.shape,
        state: ObjectReport.shape.state,
        controllers: z
          .array(z.string())
          .describe('Those that work for it. Empty if it is only read or written'),
      }),
    )
    .describe('Whole names before parts of names, and of each, the objects that are reconciled first'),
  next,
  complete: z.boolean().describe('Whether every mirror has been searched'),
  incomplete: z.string().nullable().describe('Why not'),
});
export type SearchPage = z.infer<typeof SearchPage>;
