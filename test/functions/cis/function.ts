/** The cis function for tests that share a cluster, and a functions module for a worker that stalls on the way. */
import { cisController } from '../../../functions/cis/controller.ts';
import { readCisSettings } from '../../../functions/cis/settings.ts';

/** Works for the nodes whose names start with its namespace, and which have that as their label `pool`. */
export function cisIn(namespace: string, env = {}, wrap = (ctx) => ctx): any {
  const controller: any = cisController(
    readCisSettings({
      OPERATOR_NAMESPACE: namespace,
      LONGSHORE_CIS_NODE_SELECTOR: JSON.stringify({ matchLabels: { pool: namespace } }),
      ...env,
    }),
  );
  const isOwn = ({ name }) => name === 'scans' || name.startsWith(`Node:${namespace}-`);
  return { ...controller, reconcile: (key, ctx) => (isOwn(key) ? controller.reconcile(key, wrap(ctx)) : {}) };
}

/** A node's name says where the worker stops for good. */
function stalling(ctx) {
  async function stallAt(step: string, { metadata }) {
    if (!metadata.name.includes(step)) return;
    ctx.log.info(`stalled at ${step}`);
    await new Promise(() => {});
  }
  return {
    ...ctx,
    async create(object) {
      if (object.kind !== 'Job') await stallAt('log-read', object);
      const created = await ctx.create(object);
      await stallAt(object.kind === 'Job' ? 'job-created' : 'report-written', object);
      return created;
    },
    async patch(object, patch) {
      const patched = await ctx.patch(object, patch);
      await stallAt('failure-noted', object);
      return patched;
    },
    async delete(object) {
      await ctx.delete(object);
      await stallAt('job-deleted', object);
    },
  };
}

export default cisIn('killed', { OPERATOR_SCAN_JOB_RETRY_AFTER: '1h' }, stalling);
