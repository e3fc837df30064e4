// What keeps a registration right as time passes and other tools touch it. The members cap tokens at 24 h, as EKS does.
import { Secret } from 'longshore';
import { afterAll, afterEach, beforeAll, describe, expect, test } from 'vitest';
import type { Fleet, Member } from '../../../worker/model/cluster.ts';
import { unique } from '../../support/kube-harness.ts';
import note from '../../support/note-function.ts';
import { type Onboarding, startOnboarding } from '../../support/onboarding.ts';
import { adminKubeconfig, anotherProcess, clusterOf, registrationIn } from '../../support/registrations.ts';

const MODE = 'longshore.dev/mode';
const NAMESPACES = 'longshore.dev/namespaces';
const HOUR = 3_600_000;

let site: Onboarding;
beforeAll(async () => void (site = await startOnboarding('24h')));
afterEach(() => site.rig.reset());
afterAll(() => site?.stop());

/** An installation with a tenant of its own. */
async function install(settings: object = {}) {
  const tenant = unique('shop');
  const fleet = { hub: true, allowedServers: '127.0.0.1', tenants: [tenant], ...settings };
  const app = await site.rig.install([note], { fleet });
  return { app, tenant, fleet: app.runtime.fleet, ref: `${tenant}/east` };
}

const shows = (fleet: Fleet, ref: string) => expect.poll(() => registrationIn(fleet, ref));
const annotate = (key: string, annotations: object) =>
  site.rig.admin.patch(Secret, key, { metadata: { annotations } });
const settingsIn = (namespace: string) =>
  site.rig.admin.list(Secret, { namespace, labelSelector: 'longshore.dev/secret-type=settings' });

/** Every state in which the roles are told of a member other than the hub. */
function statesIn(fleet: Fleet): Set<string> {
  const states = new Set<string>();
  const add = (member?: Member) =>
    member && !member.isHub && states.add(`${member.mode} ${member.namespaces}`);
  fleet.subscribe(({ after }) => add(after));
  return states;
}

describe('mode and confinement', () => {
  const secretOf = {
    argocd: (namespace: string, name = 'east') => {
      const { plane } = site.member;
      const tlsClientConfig = { caData: clusterOf(plane)['certificate-authority-data'] };
      const config = JSON.stringify({ bearerToken: plane.adminToken, tlsClientConfig });
      const labels = { 'argocd.argoproj.io/secret-type': 'cluster' };
      const metadata = { namespace, name: 'cluster-127.0.0.1-42', labels };
      return Secret.of({ metadata, stringData: { name, server: plane.server, config } });
    },
    capi: (namespace: string) => {
      const metadata = {
        namespace,
        name: 'east-kubeconfig',
        labels: { 'cluster.x-k8s.io/cluster-name': 'east' },
      };
      return Secret.of({ metadata, stringData: { value: adminKubeconfig(site.member.plane) } });
    },
  };
  const keyOf = ({ metadata }: any) => `${metadata.namespace}/${metadata.name}`;
  const annotated = (secret: any, annotations: object) => ({
    ...secret,
    metadata: { ...secret.metadata, annotations },
  });
  /** As Argo CD updates a cluster: with its labels and annotations replaced whole. */
  const update = (secret: any) =>
    site.rig.admin.request('PUT', `/api/v1/namespaces/${keyOf(secret).replace('/', '/secrets/')}`, secret);
  async function recreate(secret: any) {
    await site.rig.admin.delete(Secret, keyOf(secret));
    await site.rig.admin.create(secret);
  }
  const restricted = { [MODE]: 'paused', [NAMESPACES]: 'one' };

  test.for(['argocd', 'capi'] as const)(
    'outlast a Secret that %s replaces, until they are lifted',
    async (source) => {
      const { app, tenant, fleet, ref } = await install({ clusterSources: source });
      const secret = secretOf[source](tenant);
      const states = statesIn(fleet);
      await site.rig.admin.create(annotated(secret, restricted));
      await shows(fleet, ref).toMatchObject({ mode: 'paused' });
      for (const replace of [update, recreate]) {
        const labels = { ...secret.metadata.labels, by: replace.name };
        await replace({ ...secret, metadata: { ...secret.metadata, labels } });
        await shows(fleet, ref).toMatchObject({ labels: { by: replace.name }, member: expect.anything() });
      }
      expect([...states]).toEqual(['paused one']);
      await expect.poll(() => settingsIn(tenant)).toMatchObject([{ metadata: { annotations: restricted } }]);
      expect(registrationIn(await anotherProcess(app), ref)).toMatchObject({
        mode: 'paused',
        namespaces: ['one'],
      });

      await annotate(keyOf(secret), { [MODE]: 'active', [NAMESPACES]: '*' });
      await shows(fleet, ref).toMatchObject({ mode: 'active' });
      await recreate(annotated(secret, { 'longshore.dev/grants': 'last' }));
      await shows(fleet, ref).toMatchObject({ grants: ['last'] });
      expect(registrationIn(fleet, ref)).toMatchObject({ mode: 'active', namespaces: undefined });
    },
  );

  test('set while Longshore is down outlast an update that also renames the cluster', async () => {
    const { app, tenant, fleet } = await install({ clusterSources: 'argocd' });
    await fleet.close();
    const secret = secretOf.argocd(tenant);
    await site.rig.admin.create(annotated(secret, { [NAMESPACES]: 'one' }));
    expect((await site.cli(['cluster', 'pause', `${tenant}/east`])).stdout).toMatch(/is now paused.\n$/);
    // Older processes read only this.
    expect((await site.rig.admin.get(Secret, keyOf(secret))).metadata.annotations).toEqual(restricted);
    await update(secretOf.argocd(tenant, 'renamed'));
    const kept = { mode: 'paused', namespaces: ['one'] };
    expect(registrationIn(await anotherProcess(app), `${tenant}/renamed`)).toMatchObject(kept);
    expect(
      JSON.parse((await site.cli(['cluster', 'list', '--tenant', tenant, '-o', 'json'])).stdout).items,
    ).toMatchObject([kept]);
  });

  test('hold in a process that may not store them, which sends no write', async () => {
    const { app, tenant, fleet: writer, ref } = await install({ clusterSources: 'argocd' });
    await writer.close();
    const Role = { apiVersion: 'rbac.authorization.k8s.io/v1', kind: 'Role' };
    const [role] = await site.rig.admin.list(Role, { namespace: tenant });
    const rules = [{ apiGroups: [''], resources: ['secrets'], verbs: ['list', 'watch'] }];
    await site.rig.admin.patch(Role, keyOf(role), { rules });
    const fleet = await anotherProcess(app);
    const states = statesIn(fleet);
    const secret = secretOf.argocd(tenant);
    await site.rig.admin.create(annotated(secret, restricted));
    await recreate(annotated(secret, { 'longshore.dev/grants': 'last' }));
    await shows(fleet, ref).toMatchObject({ grants: ['last'] });
    const asked = async () => (await app.requests()).map(({ verb, resource }) => `${verb} ${resource}`);
    await expect.poll(asked).toContain('create selfsubjectaccessreviews');
    expect([...states]).toEqual(['paused one']);
    expect(await asked()).not.toContain('create secrets');
  });

  test('are lifted by `cluster add --all-namespaces`, and go with the cluster', async () => {
    const { tenant, fleet, ref } = await install();
    const tokenLifetime = HOUR;
    await site.add(ref, { namespaces: ['one'], mode: 'observe', tokenLifetime });
    await annotate(ref, { [MODE]: null, [NAMESPACES]: null });
    await site.add(ref, { allNamespaces: true });
    await shows(fleet, ref).toMatchObject({ mode: 'observe', namespaces: undefined, problem: undefined });
    await fleet.registry!.remove({ tenant, name: 'east' });
    await site.add(ref);
    await shows(fleet, ref).toMatchObject({ mode: 'active' });
    expect(await settingsIn(tenant)).toEqual([]);
  });
});
