// A small function for tests of the command line: each Note's text is kept in a ConfigMap of the same name.
import { setTimeout as delay } from 'node:timers/promises';
import { ConfigMap, defineController, defineResource, TerminalError, z } from 'longshore';

export const Note = defineResource({
  group: 'test.longshore.dev',
  version: 'v1',
  kind: 'Note',
  spec: z.object({
    text: z.string(),
    /** Milliseconds that the reconcile waits before it writes. */
    wait: z.number().optional(),
    mishap: z.enum(['stray-rejection', 'invalid']).optional(),
  }),
});

export default defineController({
  name: 'note',
  for: Note,
  owns: [ConfigMap],
  async reconcile({ metadata: { name }, spec }, ctx) {
    if (spec.mishap === 'invalid') throw new TerminalError('this note is invalid');
    if (spec.mishap === 'stray-rejection') void Promise.reject(new Error('left behind'));
    if (spec.wait) {
      ctx.log.info('Waiting');
      await delay(spec.wait, undefined, { signal: ctx.signal });
    }
    await ctx.apply(ConfigMap.of({ metadata: { name }, data: { text: spec.text } }));
  },
});
