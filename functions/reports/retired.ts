// Deletes Longshore's reports of the kinds that a setting has switched off. Such a kind is not watched, since a cluster
// need not have its CRD. One key lists it instead, at each resync and when a report of another kind comes or goes.
import { type Context, isApiError, type KeyedController, type Kind, on, type Permission } from 'longshore';
import { OWN_LABELS } from './draft.ts';

/** It has no colon, so it is no subject's key. */
const KEY = 'retired-reports';

async function deleteOwn(ctx: Context, { apiVersion, kind: name }: Kind): Promise<void> {
  const kind = await ctx.resolveKind({ apiVersion, kind: name });
  if (!kind || (!kind.namespaced && ctx.namespaces)) return;
  // The API server filters, since another operator may keep thousands of large reports of this kind.
  const selector = { matchLabels: OWN_LABELS };
  const reports = await ctx.list(kind, { live: true, selector }).catch((error: unknown) => {
    // Permissions that were made for a scanner that is off do not cover its reports, and none was written under them.
    if (isApiError(error, 403, 404)) return [];
    throw error;
  });
  for (const report of reports) await ctx.delete(report);
}

/** Adds that key to a controller, whose first kind in `writes` is one of reports. */
export function withRetired(retired: Kind[], controller: KeyedController): KeyedController {
  if (retired.length === 0) return controller;
  const { watches = [], permissions = [], writes = [] } = controller;
  const permissionOn = ({ group, plural, namespaced }: Kind): Permission => ({
    apiGroups: [group],
    resources: [plural],
    verbs: ['list', 'delete'],
    clusterWide: !namespaced,
  });
  return {
    ...controller,
    watches: [...watches, on(writes[0]!, { when: () => false, map: () => [{ name: KEY }] })],
    permissions: [...permissions, ...retired.map(permissionOn)],
    worksFor: (key) => (key.name === KEY ? undefined : controller.worksFor?.(key)),
    async reconcile(key, ctx) {
      if (key.name !== KEY) return controller.reconcile(key, ctx);
      for (const kind of retired) await deleteOwn(ctx, kind);
    },
  };
}
