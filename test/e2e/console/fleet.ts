import { fileURLToPath } from 'node:url';
import type { Mode } from '../../../worker/model/cluster.ts';
import { startFleetRig } from '../../support/fleet.ts';
import website, { Website } from './website-function.ts';

export const TOKEN = 'console+test/token=0123456789';
export const FUNCTION = fileURLToPath(new URL('website-function.ts', import.meta.url));

export type ConsoleFleet = Awaited<ReturnType<typeof startConsoleFleet>>;

/** A hub whose members are namespaces of its own API server, by default of the cluster's name. */
export async function startConsoleFleet() {
  const rig = await startFleetRig({ members: 0 });
  const { admin } = rig;
  const app = await rig.install([website], {
    namespaces: ['hub'],
    fleet: { hub: true, allowedServers: '127.0.0.1' },
  });

  return {
    rig,
    /** Starts `longshore run`, `work` or another role. */
    async start(role: string, env = {}, functions = FUNCTION) {
      const child = app.spawn([role, '--functions', functions], { LONGSHORE_API_TOKEN: TOKEN, ...env });
      await child.ready();
      return Object.assign(child, { url: child.logs.find(({ msg }) => msg === 'Listening')!.url as string });
    },

    register(
      ref: string,
      options: { labels?: Record<string, string>; mode?: Mode; server?: string; namespaces?: string[] } = {},
    ) {
      const [tenant, name] = ref.split('/');
      return rig.register(rig, {
        tenant,
        name,
        definitions: [website],
        namespaces: [name],
        ...options,
      });
    },

    /** Writes the Website NAMESPACE/NAME. */
    put(key: string, spec = {}) {
      const [namespace, name] = key.split('/');
      return admin.apply(Website.of({ metadata: { namespace, name }, spec }));
    },

    /** The token of a new ServiceAccount that has these verbs on its tenant's clusters. */
    async tokenFor(namespace: string, name: string, verbs: string[]): Promise<string> {
      const metadata = { namespace, name };
      const apiVersion = 'rbac.authorization.k8s.io/v1';
      const rules = [{ apiGroups: ['api.longshore.dev'], resources: ['clusters'], verbs }];
      await admin.apply({ apiVersion: 'v1', kind: 'ServiceAccount', metadata });
      await admin.apply({ apiVersion, kind: 'Role', metadata, rules });
      await admin.apply({
        apiVersion,
        kind: 'RoleBinding',
        metadata,
        roleRef: { kind: 'Role', name },
        subjects: [{ kind: 'ServiceAccount', ...metadata }],
      });
      const path = `/api/v1/namespaces/${namespace}/serviceaccounts/${name}/token`;
      return (await admin.request('POST', path, { spec: {} })).status.token;
    },
  };
}
