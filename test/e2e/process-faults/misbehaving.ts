/** A functions module for worker processes. A Chore's spec says how its run goes wrong. */
import { ConfigMap, defineController, defineResource, z } from 'longshore';

export const Chore = defineResource({
  group: 'test.longshore.dev',
  version: 'v1',
  kind: 'Chore',
  spec: z.object({ mode: z.enum(['fine', 'wait', 'block', 'kill']) }),
  status: z.object({}),
});

export default defineController({
  name: 'chore',
  for: Chore,
  owns: [ConfigMap],
  async reconcile({ metadata: { name }, spec }, ctx) {
    const child = ConfigMap.of({ metadata: { name }, data: { pid: String(process.pid) } });
    if (await ctx.get(ConfigMap, name)) return;
    ctx.log.info('began');
    if (spec.mode === 'kill') process.kill(process.pid, 'SIGKILL');
    // Only a process started with STALL stalls, so that another can finish the key.
    if (process.env.STALL && spec.mode === 'block') {
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 4000);
    }
    if (process.env.STALL && spec.mode === 'wait') {
      const resumed = new Promise((resolve) => process.once('SIGUSR2', resolve));
      ctx.log.info('waiting');
      await resumed;
    }
    await ctx.create(child);
  },
});
