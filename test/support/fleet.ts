/**
 * A harness whose cluster is the hub, and members that start with it.
 *
 *   const rig = await startFleetRig({ members: 2 });
 *   const app = await rig.install([website], { fleet: { hub: true, allowedServers: '127.0.0.1' } });
 *   const east = await rig.register(rig.members[0], { tenant: 'shop', name: 'east', definitions: [website] });
 *   await rig.members[0].admin.apply(site);
 *   await east.writes();  await east.setMode('paused');  await east.remove();
 *
 * `rig` itself can be the target too. `rig.reset()` also deletes the registrations.
 */
import { readFile } from 'node:fs/promises';
import {
  type ControlPlane,
  type ControlPlaneOptions,
  startControlPlane,
} from '../../infra/sandbox/control-plane.ts';
import { clusterSecret, MODE_ANNOTATION } from '../../worker/fleet/cluster-secret.ts';
import type { Mode, NewRegistration } from '../../worker/model/cluster.ts';
import { crdsOf, type Definition, isController } from '../../worker/manifests/crds.ts';
import { rbacOf } from '../../worker/manifests/rbac.ts';
import { Secret } from '../../worker/sdk/builtin.ts';
import { Admin } from './admin.ts';
import { startHarness, SYSTEM_NAMESPACE } from './harness.ts';

const AUDIT_POLICY = {
  omitStages: ['RequestReceived'],
  rules: [{ level: 'Metadata', userGroups: [`system:serviceaccounts:${SYSTEM_NAMESPACE}`] }],
};
const WRITE_VERBS = ['create', 'update', 'patch', 'delete', 'deletecollection'];

export interface MemberPlane {
  plane: ControlPlane;
  admin: Admin;
}

export interface AccessOptions {
  definitions: Definition[];
  /** They are created. Default: all. */
  namespaces?: string[];
  /** In place of the plane's own address, such as that of a proxy. */
  server?: string;
  /** False leaves the CRDs out, and lets the account install them. */
  crds?: boolean;
  /** Whether the account may register webhooks. Default: unless it has `namespaces`. */
  webhooks?: boolean;
}

export type FleetRig = Awaited<ReturnType<typeof startFleetRig>>;
export type Registered = Awaited<ReturnType<FleetRig['register']>>;

let accounts = 0;

/** The options apply to every plane. */
export async function startFleetRig({
  members: count = 1,
  ...options
}: Parameters<typeof startHarness>[0] & { members?: number } = {}) {
  const [hub, ...members] = await Promise.all([
    startHarness(options),
    ...Array.from({ length: count }, () => startMember(options)),
  ]);
  const secrets = new Set<string>();

  async function register(target: MemberPlane, given: AccessOptions & Omit<NewRegistration, 'kubeconfig'>) {
    const { tenant, name } = given;
    const key = `${tenant}/${name}`;
    const access = await createAccess(target, given);
    await ensureNamespaces(hub.admin, [tenant]);
    const secret = await hub.admin.apply(clusterSecret({ ...given, kubeconfig: access.kubeconfig }));
    secrets.add(key);
    return {
      ...access,
      ref: { tenant, name },
      secret,
      setMode: (mode: Mode) =>
        hub.admin.patch(Secret, key, { metadata: { annotations: { [MODE_ANNOTATION]: mode } } }),
      remove: () => hub.admin.delete(Secret, key),
    };
  }

  return {
    ...hub,
    members,
    register,
    async reset() {
      await hub.reset();
      await Promise.all([...secrets].map((key) => hub.admin.delete(Secret, key)));
      secrets.clear();
      const labelSelector = 'longshore.dev/secret-type=settings';
      for (const { metadata } of await hub.admin.list(Secret, { labelSelector }))
        await hub.admin.delete(Secret, `${metadata.namespace}/${metadata.name}`);
    },
    async stop() {
      await hub.stop();
      for (const { admin } of members) admin.close();
      await Promise.all(members.map(({ plane }) => plane.stop()));
    },
  };
}

/** A new account in a member, with exactly a member's permissions. It registers nothing. */
export async function createAccess({ plane, admin }: MemberPlane, options: AccessOptions) {
  const { definitions, namespaces, server = plane.server, crds = true, webhooks } = options;
  const serviceAccount = `member-${++accounts}`;
  const user = `system:serviceaccount:${SYSTEM_NAMESPACE}:${serviceAccount}`;
  const identity = { systemNamespace: SYSTEM_NAMESPACE, serviceAccount };
  const rbac = rbacOf(definitions, { namespaces, ...identity, member: true, installCrds: !crds, webhooks });
  const local = definitions.filter((definition) => !(isController(definition) && definition.hubOnly));
  await ensureNamespaces(admin, [SYSTEM_NAMESPACE, ...(namespaces ?? [])]);
  for (const object of [...rbac, ...(crds ? crdsOf(local) : [])]) await admin.apply(object);
  const path = `/api/v1/namespaces/${SYSTEM_NAMESPACE}/serviceaccounts/${serviceAccount}/token`;
  const { status } = await admin.request('POST', path, { spec: { expirationSeconds: 365 * 86_400 } });
  const cluster = { server, 'certificate-authority-data': await readFile(plane.caFile, 'base64') };

  /** What the account has asked for, oldest first. */
  async function requests(): Promise<{ verb: string; objectRef?: any; responseStatus?: any }[]> {
    const completeLines = (await readFile(plane.auditLog, 'utf8')).split('\n').slice(0, -1);
    return completeLines.map((line) => JSON.parse(line)).filter((event) => event.user.username === user);
  }

  return {
    user,
    rbac,
    token: status.token as string,
    kubeconfig: JSON.stringify({
      clusters: [{ name: 'member', cluster }],
      users: [{ name: 'member', user: { token: status.token } }],
      contexts: [{ name: 'member', context: { cluster: 'member', user: 'member' } }],
      'current-context': 'member',
    }),
    requests,
    writes: async () => (await requests()).filter(({ verb }) => WRITE_VERBS.includes(verb)),
  };
}

async function startMember(options: ControlPlaneOptions): Promise<MemberPlane> {
  const plane = await startControlPlane({ controllerManager: false, auditPolicy: AUDIT_POLICY, ...options });
  return { plane, admin: new Admin(plane) };
}

async function ensureNamespaces(admin: Admin, names: string[]): Promise<void> {
  for (const name of names) {
    if (!(await admin.get({ apiVersion: 'v1', kind: 'Namespace' }, name))) await admin.createNamespace(name);
  }
}
