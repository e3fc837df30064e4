// The function `cis` runs kube-bench on each node in a Job, and writes a CISKubeBenchReport. One key for each cluster
// starts the Jobs (dispatch.ts), and one for each node collects the result (reconcile-node.ts).
import { isDeepStrictEqual } from 'node:util';
import {
  type Controller,
  defineController,
  Node,
  type ObjectKey,
  on,
  podLogPermission,
  type Stored,
} from 'longshore';
import { keyOf, subjectOfKey } from '../reports/index.ts';
import { dispatch } from './dispatch.ts';
import { CONTROLLER, NAME_PREFIX, nodeNameOf, STATE } from './job.ts';
import { reconcileNode } from './reconcile-node.ts';
import { store } from './report.ts';
import { canStart, obstacleTo, scanOf, settingsFor } from './scan.ts';
import type { CisSettings } from './settings.ts';
import { setupOf } from './setup.ts';

/** The key that starts a cluster's Jobs. The others are `Node:NAME`. */
const SCANS: ObjectKey = { name: 'scans' };

const keysOfNode = (name: string): ObjectKey[] => [keyOf({ kind: 'Node', name }), SCANS];

export function cisController(settings: CisSettings): Controller {
  const setup = setupOf(settings);
  /** What a scan depends on. A node's heartbeat changes none of it. */
  const scanInputs = (node: Stored<Node>): unknown[] => [
    scanOf(node, settings)?.digest ?? obstacleTo(node, settings),
    canStart(node),
  ];
  return defineController({
    name: CONTROLLER,
    settings,
    findings: true,
    watches: [
      on(Node, {
        when: (before, after) => !isDeepStrictEqual(scanInputs(before), scanInputs(after)),
        map: ({ metadata }) => keysOfNode(metadata.name),
      }),
      store.watch,
      on(store.kind, { map: () => [SCANS] }),
      on(setup.Jobs, {
        map(job) {
          const node = job.metadata.labels?.[STATE] && nodeNameOf(job);
          return node ? [keyOf({ kind: 'Node', name: node })] : [];
        },
      }),
      on(setup.Jobs, {
        when: (before, after) => before.metadata.labels?.[STATE] !== after.metadata.labels?.[STATE],
        map: ({ metadata }) => (metadata.name.startsWith(NAME_PREFIX) ? [SCANS] : []),
      }),
    ],
    worksFor: (key) => (key.name === SCANS.name ? undefined : subjectOfKey(key)),
    indexes: [store.index],
    writes: [store.kind, setup.Jobs],
    readsLive: [setup.Pods, setup.Events],
    permissions: [podLogPermission(settings.namespace)],
    backoff: { initial: 250, max: 30_000 },
    reconcile(key, ctx) {
      if (ctx.namespaces && !ctx.namespaces.includes(settings.namespace)) {
        if (key.name !== SCANS.name) return ctx.publishFindings(null);
        return ctx.log.warn(
          `no node is scanned: ${settings.namespace} is not among this cluster's namespaces`,
        );
      }
      const local = { ...setup, settings: settingsFor(settings, ctx.cluster.labels) };
      return key.name === SCANS.name
        ? dispatch(ctx, local)
        : reconcileNode(ctx, local, subjectOfKey(key).name);
    },
  });
}
