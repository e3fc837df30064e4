// The function `fleet-rbac`. A FleetRBACDefinition in the hub is copied, as an RBACDefinition, to each of its tenant's
// clusters that it selects. The `rbac` function then makes the bindings there. `status.clusters` records every cluster
// that may have a copy, so that a revocation reaches it even after a crash or a loss of Redis.
import { ClusterRoleBinding, type Controller, defineController, Namespace, on, RoleBinding } from 'longshore';
import { RBACDefinition } from '../resource.ts';
import { DEFINITION_CONTROLLER, syncCopies } from './periodic-sync.ts';
import { reconcileDefinition } from './reconcile.ts';
import { FleetRBACDefinition } from './resource.ts';

export { FleetRBACDefinition } from './resource.ts';

export interface FleetRbacOptions {
  /** Milliseconds between two periodic syncs of a cluster. */
  interval?: number;
  /** Milliseconds to wait for a cluster's answer. */
  timeout?: number;
}

export function fleetRbacControllers({ interval = 30_000, timeout }: FleetRbacOptions = {}): Controller[] {
  const definitions = defineController({
    name: DEFINITION_CONTROLLER,
    for: FleetRBACDefinition,
    hubOnly: true,
    remote: { writes: [RBACDefinition], reads: [RoleBinding, ClusterRoleBinding], timeout },
    backoff: { max: interval },
    reconcile: (definition, ctx) => reconcileDefinition(definition, ctx, interval),
    finalize: (definition, ctx) => reconcileDefinition(definition, ctx, interval),
  });

  // The periodic sync. It is keyed by namespace, so that it also runs for a tenant whose last definition is gone.
  const copies = defineController({
    name: 'fleet-rbac-patrol',
    watches: [on(Namespace, { map: ({ metadata }) => [{ namespace: metadata.name, name: 'copies' }] })],
    worksFor: ({ namespace = '' }) => ({ kind: Namespace.kind, name: namespace }),
    reads: [FleetRBACDefinition],
    hubOnly: true,
    remote: { writes: [RBACDefinition], timeout },
    backoff: { max: interval },
    reconcile: ({ namespace }, ctx) => syncCopies(namespace!, ctx, interval),
  });

  return [definitions, copies];
}

export default fleetRbacControllers();
