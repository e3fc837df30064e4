// The chaos suite's own function. A Tally's text reaches a ConfigMap, its sheet, in several stamped writes.
// It is careless on purpose: it ignores ctx.signal and believes the mirror, so only the runtime keeps it safe.
import { randomUUID } from 'node:crypto';
import { setTimeout as delay } from 'node:timers/promises';
import { ConfigMap, defineController, defineResource, on, z } from 'longshore';

// build.ts rewrites this line for each release.
const RELEASE = '1';
const STEP_MS = 100;
const BLOCK_MS = 4500;
const KILLED_BY_TALLY = 86;

const Tally = defineResource({
  group: 'chaos.longshore.dev',
  version: 'v1',
  kind: 'Tally',
  plural: 'tallies',
  spec: z.object({
    text: z.string(),
    home: z.string(),
    steps: z.int32(),
    mishap: z.enum(['throw', 'hang', 'kill', 'block']).optional(),
    cargo: z.unknown().optional(),
  }),
  status: z.object({}),
});

const tally = defineController({
  name: 'tally',
  for: Tally,
  owns: [ConfigMap],
  timeout: 8000,
  async reconcile({ metadata: { name }, spec: { text, home, steps, mishap } }, ctx) {
    const stamp = { home, run: `${process.pid}-${randomUUID().slice(0, 8)}`, startedAt: String(Date.now()) };
    if (mishap === 'throw') throw new Error('this tally always fails');
    if (mishap === 'hang') await new Promise(() => {});
    // The `process` that a deployed function is given refuses to exit.
    if (mishap === 'kill') globalThis.process.exit(KILLED_BY_TALLY);

    let sheet = await ctx.get(ConfigMap, name);
    const isFirstTry = sheet?.data.text !== text;
    if (!isFirstTry && sheet.data.release === RELEASE && sheet.data.left === '0') return;
    for (let left = steps - 1; ; left--) {
      const data = { text, release: RELEASE, left: String(left), ...stamp, askedAt: String(Date.now()) };
      sheet = await (sheet
        ? ctx.patch(sheet, { data })
        : ctx.create(ConfigMap.of({ metadata: { name, labels: { chaos: 'sheet' } }, data })));
      if (left === 0) return;
      if (mishap === 'block' && isFirstTry && left === steps - 1)
        Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, BLOCK_MS);
      else await delay(STEP_MS);
      if (!(await ctx.get(Tally, name))) return ctx.delete(sheet);
    }
  },
  async finalize({ metadata: { name } }, ctx) {
    const sheet = await ctx.get(ConfigMap, name);
    if (sheet) await ctx.delete(sheet);
  },
});

const ownKey = ({ metadata: { namespace, name } }) => [{ namespace, name }];

/** Stands in for the garbage collector, for a sheet whose creation lands after its Tally has gone. */
const sweeper = defineController({
  name: 'sweeper',
  watches: [on(Tally, { map: ownKey }), on(ConfigMap, { map: ownKey })],
  writes: [ConfigMap],
  async reconcile({ name }, ctx) {
    const sheet = await ctx.get(ConfigMap, name);
    if (sheet?.metadata.labels?.chaos === 'sheet' && !(await ctx.get(Tally, name))) await ctx.delete(sheet);
  },
});

export default [tally, sweeper];
