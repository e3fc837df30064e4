// A second installation on the console's control plane, with the real `config-audit` and deployed functions.
import { ConfigMap, defineController, Pod, ReplicaSet } from 'longshore';
import { configAudit } from '../../../functions/config-audit/library.ts';
import { rbacOf } from '../../../worker/manifests/rbac.ts';
import { DeployedFunction } from '../../../worker/model/deployed.ts';
import { deployedFrom } from '../../support/deployed.ts';
import type { FleetRig } from '../../support/fleet.ts';
import { type InstallOptions, SYSTEM_NAMESPACE } from '../../support/harness.ts';
import { workload } from '../../support/workloads.ts';
import { TOKEN } from './fleet.ts';

/** What the accounts must be allowed. */
export const AUDIT_DEFINITIONS = [
  ...configAudit({ env: { WATCH_NAMESPACE: 'some' } }),
  defineController({ name: 'needs', for: ReplicaSet, writes: [ConfigMap], reads: [Pod], reconcile() {} }),
];

/** Keeps a ConfigMap with `text` beside each ReplicaSet. */
const noting = (text: string, reads: string) => `
  import * as sdk from 'longshore';
  export default sdk.defineController({
    name: 'release-notes', for: sdk.ReplicaSet, writes: [sdk.ConfigMap], reads: [${reads}],
    reconcile: async ({ metadata: { name } }, ctx) =>
      void (await ctx.apply(sdk.ConfigMap.of({ metadata: { name }, data: { text: '${text}' } }))),
  });`;

export type Audit = Awaited<ReturnType<typeof startAudit>>;

export async function startAudit(rig: FleetRig, options: InstallOptions) {
  const { admin } = rig;
  await admin.apply(DeployedFunction.crd());
  const app = await rig.install(AUDIT_DEFINITIONS, options);
  const identity = { systemNamespace: SYSTEM_NAMESPACE, serviceAccount: app.name };
  const forFunctions = rbacOf([], { ...identity, namespaces: options.namespaces, deployedFunctions: true });
  for (const object of forFunctions.filter(({ metadata }) => metadata.namespace === SYSTEM_NAMESPACE)) {
    const name = `${object.metadata.name}-deployed`;
    const roleRef = 'roleRef' in object && { roleRef: { ...(object.roleRef as object), name } };
    await admin.apply({ ...object, metadata: { ...object.metadata, name }, ...roleRef });
  }
  const child = app.spawn(['run', '--functions', 'config-audit', '--deployed-functions', 'on'], {
    LONGSHORE_API_TOKEN: TOKEN,
    LONGSHORE_CONFIG_AUDIT_EXEMPT: '*/Role/longshore*',
  });
  await child.ready();

  return {
    url: child.logs.find(({ msg }) => msg === 'Listening')!.url as string,
    stop: () => app.stop(),

    /** Gives the Deployment NAMESPACE/NAME a revision with Pods, as its controller would. Returns what scales it down. */
    async rollOut(key: string, revision: number, pod: object) {
      const { apiVersion, kind, metadata } = await admin.apply(workload('Deployment', key, pod));
      const setKey = `${key}-5d9c7b${revision}`;
      const set = workload('ReplicaSet', setKey, pod);
      set.metadata.annotations = { 'deployment.kubernetes.io/revision': `${revision}` };
      set.metadata.ownerReferences = [
        { apiVersion, kind, name: metadata.name, uid: metadata.uid, controller: true },
      ];
      await admin.create(set);
      const scale = (replicas: number) => admin.patch(ReplicaSet, setKey, { status: { replicas } }, 'status');
      await scale(1);
      return () => scale(0);
    },

    /** Deploys `release-notes` with a candidate that observes, writes another text, and also reads some kinds. */
    async tryCandidate(reads = '') {
      const [current, candidate] = [noting('old', ''), noting('new', reads)].map((source) =>
        deployedFrom('release-notes', source, { installation: app.name }),
      );
      for (const { configMap } of [current, candidate]) await admin.apply(configMap);
      await admin.apply(
        current.withSpec({
          current: current.digest,
          candidate: { digest: candidate.digest, mode: 'observe' },
        }),
      );
    },
  };
}
