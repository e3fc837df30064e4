// What keeps a registration right as time passes and other tools touch it. The members cap tokens at 24 h, as EKS does.
import { readFile } from 'node:fs/promises';
import {
  ConfigMap,
  CustomResourceDefinition,
  defineController,
  defineResource,
  Role,
  Secret,
  ServiceAccount,
  z,
} from 'longshore';
import { parseAllDocuments } from 'yaml';
import { afterAll, afterEach, beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest';
import { tokenExpiry } from '../../../infra/kube/stored-credential.ts';
import { gatewayConfigMapName } from '../../../worker/fleet/agents.ts';
import { ACCOUNT_ANNOTATION } from '../../../worker/manifests/account.ts';
import type { Fleet, Member } from '../../../worker/model/cluster.ts';
import { DeployedFunction } from '../../../worker/model/deployed.ts';
import { BOUND_SECRET_ANNOTATION } from '../../../worker/tools/onboarding/hub.ts';
import { Admin } from '../../support/admin.ts';
import { runCli } from '../../support/cli-process.ts';
import { deployedFrom } from '../../support/deployed.ts';
import { unique } from '../../support/kube-harness.ts';
import { NOTE_FUNCTION, notesIn } from '../../support/notes.ts';
import { type Onboarding, startOnboarding } from '../../support/onboarding.ts';
import { adminKubeconfig, anotherProcess, clusterOf, registrationIn } from '../../support/registrations.ts';
import note, { Note } from '../../support/note-function.ts';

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
    await site.add(ref, { namespaces: ['one'], mode: 'observe' });
    await annotate(ref, { [MODE]: null, [NAMESPACES]: null });
    await site.add(ref, { allNamespaces: true });
    await shows(fleet, ref).toMatchObject({ mode: 'observe', namespaces: undefined, problem: undefined });
    await fleet.registry!.remove({ tenant, name: 'east' });
    await site.add(ref);
    await shows(fleet, ref).toMatchObject({ mode: 'active' });
    expect(await settingsIn(tenant)).toEqual([]);
  });
});

describe('a token', () => {
  /** Moves only this process's clock. The member's stays, so a new token is at once as old as the last. */
  function later(hours: number) {
    vi.useFakeTimers({
      toFake: ['Date'],
      shouldAdvanceTime: true,
      now: vi.getRealSystemTime() + hours * HOUR,
    });
    onTestFinished(() => void vi.useRealTimers());
  }
  const memberRequests = async () =>
    (await readFile(site.member.plane.auditLog, 'utf8'))
      .split('\n')
      .slice(0, -1)
      .map((line) => JSON.parse(line));
  const tokenIn = async (key: string) => (await site.registered(key)).token as string;
  /** A token says when it was issued only to the second. */
  const nextSecond = (token: string) =>
    expect.poll(() => Date.now() + HOUR - tokenExpiry(token)!).toBeGreaterThan(1000);

  test("is renewed once for all processes, as is a pool's, and is revoked with its renewals", async () => {
    const { rig, member, statusWith } = site;
    const { app, tenant, fleet, ref } = await install({ pools: 'pool' });
    const { proposal, secret } = await site.add(ref, { crds: true, tokenLifetime: HOUR });
    await site.add(ref, { pool: 'pool', allNamespaces: true, tokenLifetime: HOUR });
    const keys = [ref, `pool/${tenant}.east`];
    const first = await Promise.all(keys.map(tokenIn));
    const other = await anotherProcess(app);
    await app.start();
    const notes = notesIn(member.admin, 'one');
    await notes.converge('before', 'renewal');
    await nextSecond(first[1]!);
    const [states, before] = [statesIn(fleet), (await memberRequests()).length];

    later(0.55);
    for (const [index, key] of keys.entries()) await expect.poll(() => tokenIn(key)).not.toBe(first[index]);
    const renewed = await tokenIn(ref);
    const current = { tokenExpiresAt: tokenExpiry(renewed), isTokenRenewed: true, problem: undefined };
    for (const each of [fleet, other]) await shows(each, ref).toMatchObject(current);
    vi.useRealTimers();
    await notes.converge('after', 'renewal');
    expect([...states]).toEqual([]);
    const asked = (await memberRequests()).slice(before);
    // A list of one object is how a watch checks that it can resume.
    expect(
      asked.filter(({ verb, requestURI }) => verb === 'list' && !requestURI.endsWith('limit=1')),
    ).toEqual([]);
    expect(JSON.stringify(app.logs)).not.toContain(renewed.split('.')[2]);

    // GitOps applies the first kubeconfig again.
    await rig.admin.patch(Secret, ref, { data: secret.data });
    expect(registrationIn(await anotherProcess(app), ref)).toMatchObject(current);

    const holder = new Admin({ ...member.plane, adminToken: renewed });
    onTestFinished(() => holder.close());
    const { namespace } = proposal.account.ref;
    const another = holder.request('POST', `/api/v1/namespaces/${namespace}/serviceaccounts/member-1/token`, {
      spec: {},
    });
    await expect(another).rejects.toMatchObject({ status: 403 });
    await app.stop();
    await member.admin.delete(Secret, `${namespace}/${secret.metadata.annotations[BOUND_SECRET_ANNOTATION]}`);
    await expect.poll(() => statusWith(renewed, 'configmaps')).toBe(401);
  });

  test('that cannot be renewed is a problem long before it expires, also in a paused cluster', async () => {
    const { app, tenant, fleet, ref } = await install();
    const { proposal } = await site.add(ref, { mode: 'paused', namespaces: ['one'] });
    const foreign = await site.rig.register(site.member, {
      tenant,
      name: 'own',
      definitions: [note],
      namespaces: ['three'],
    });
    const { namespace, name } = proposal.account.ref;
    await shows(fleet, ref).toMatchObject({ isTokenRenewed: true });
    expect(registrationIn(fleet, ref)!.tokenExpiresAt! - Date.now()).toBeCloseTo(24 * HOUR, -5);
    const expiry = async () => {
      const { stdout } = await runCli(['doctor', '-o', 'json'], {
        env: { ...app.env, LONGSHORE_FUNCTIONS: NOTE_FUNCTION },
      });
      const { findings } = JSON.parse(stdout).sections.find(({ subject }) => subject === `Cluster ${ref}`);
      return findings.find(({ message }) => message.startsWith('The token'));
    };
    expect(await expiry()).toMatchObject({ status: 'ok', message: expect.stringContaining('is renewed') });
    // Accounts of earlier releases have no such Role.
    await site.member.admin.delete(Role, `${namespace}/${namespace}:${name}`);
    expect(await expiry()).toMatchObject({ status: 'warning' });

    later(13);
    await expect.poll(() => JSON.stringify(app.logs)).toContain('Cannot renew a token yet');
    expect(registrationIn(fleet, ref)).toMatchObject({ problem: undefined });
    later(15);
    const problem = expect.stringMatching(/has not been renewed: its account may not renew it/);
    await shows(fleet, ref).toMatchObject({ problem, isTokenRenewed: false });
    later(25);
    await shows(fleet, ref).toMatchObject({ problem: expect.stringMatching(/expired on .*cluster add/) });
    expect(registrationIn(fleet, `${tenant}/own`)).toMatchObject({
      member: {},
      problem: undefined,
      isTokenRenewed: false,
    });
    expect((await foreign.writes()).filter(({ objectRef }) => objectRef.subresource === 'token')).toEqual([]);
  });
});

describe('cluster sync', () => {
  const functions = [NOTE_FUNCTION];
  const sync = (...args: string[]) =>
    site.cli(['cluster', 'sync', '--yes', '--functions', NOTE_FUNCTION, ...args]);
  async function tenantOf() {
    const tenant = unique('synced');
    await site.rig.admin.createNamespace(tenant);
    return tenant;
  }

  test("gives a deployed function its roles and CRD, within the account's namespaces and with the same token", async () => {
    const { rig, member, registered, statusWith } = site;
    const tenant = await tenantOf();
    const ref = `${tenant}/east`;
    const { proposal } = await site.add(ref, { functions, namespaces: ['one'], crds: true, mode: 'observe' });
    await site.add(ref, { functions, pool: 'pool', namespaces: ['one'] });
    // No context has this one's name.
    await site.add(`${tenant}/away`, { functions, namespaces: ['two'] });
    // An account of an earlier release may not renew its token.
    const { namespace, name } = proposal.account.ref;
    await member.admin.delete(Role, `${namespace}/${namespace}:${name}`);
    const Badge = defineResource({
      group: 'sync.longshore.dev',
      version: 'v1',
      kind: 'Badge',
      spec: z.object({}),
    });
    const definitions = [
      defineController({ name: 'badge', for: Badge, owns: [ServiceAccount], reconcile() {} }),
    ];
    const deployed = deployedFrom('badge', '', { definitions });
    for (const object of [DeployedFunction.crd(), deployed.configMap, deployed.function])
      await rig.admin.apply(object);
    await annotate(ref, { [NAMESPACES]: '*' });
    const noteCrd = await member.admin.get(CustomResourceDefinition, 'notes.test.longshore.dev');
    delete noteCrd.spec.versions[0].schema.openAPIV3Schema.properties.spec.properties.wait;
    await member.admin.patch(CustomResourceDefinition, noteCrd.metadata.name, { spec: noteCrd.spec });
    const [before, ofPool] = [await registered(ref), await registered(`pool/${tenant}.east`)];
    const reach = (token = before.token) =>
      Promise.all(['one', 'two'].map((each) => statusWith(token, `namespaces/${each}/serviceaccounts`)));

    const [dry, yaml, unasked] = await Promise.all([
      sync(ref, '--dry-run'),
      sync(ref, '-o', 'yaml'),
      site.cli(['cluster', 'add', ref, '--functions', NOTE_FUNCTION]),
    ]);
    expect(unasked).toMatchObject({ code: 1, stderr: expect.stringContaining('Give --yes') });
    expect(unasked.stdout).toMatch(/would also grant:[^]*\+ .*serviceaccounts in namespace one/);
    expect(unasked.stdout).not.toContain('notes');
    expect(dry.stdout, dry.stderr).toMatch(/would have:[^]*\+ .*serviceaccounts in namespace one/);
    const printed = parseAllDocuments(yaml.stdout).map((document) => document.toJS().metadata.name);
    expect(printed).toEqual(expect.arrayContaining([name, 'badges.sync.longshore.dev']));
    expect(await reach()).toEqual([403, 403]);

    const all = await sync('--tenant', tenant);
    expect(all.stdout.split('\n').slice(1)).toEqual(dry.stdout.split('\n').slice(1));
    expect(all.stdout).toMatch(/create serviceaccounts\/token[^]*applied CustomResourceDefinition badges/);
    expect(all.stderr).toMatch(/notes.* is left as it is while the cluster is observe-only/);
    expect([all.code, all.stderr]).toEqual([1, expect.stringContaining(`error: ${tenant}/away: `)]);
    await expect.poll(reach).toEqual([200, 403]);
    expect([await registered(ref), await reach(ofPool.token)]).toEqual([before, [403, 403]]);

    // A rotation keeps what the deployed function needs, and does not ask for it again.
    await site.add(ref, {
      functions,
      confirm: (permissions) => Promise.reject(new Error(permissions.join())),
    });
    await annotate(ref, { [MODE]: 'active' });
    expect((await sync(ref)).stdout).toBe(
      `In ${ref}:\n  applied CustomResourceDefinition notes.test.longshore.dev\n`,
    );
    expect(await sync(ref)).toMatchObject({ code: 0, stdout: '', stderr: '' });
    await rig.admin.delete(DeployedFunction, 'longshore-system/badge');
    expect((await sync(ref)).stdout).toMatch(/- .*serviceaccounts in namespace one/);
    await expect.poll(reach).toEqual([403, 403]);
  });

  test('prints the objects for a member behind an agent, in the namespaces that it was added with', async () => {
    const ref = `${await tenantOf()}/edge`;
    const metadata = {
      namespace: 'longshore-system',
      name: gatewayConfigMapName({ serviceAccount: 'longshore' }),
    };
    await site.rig.admin.apply(
      ConfigMap.of({ metadata, data: { url: 'https://127.0.0.1:1', ca: 'unused' } }),
    );
    const objectsIn = ({ stdout }) => parseAllDocuments(stdout).map((document) => document.toJS());
    const added = await site.cli([
      'cluster',
      'add',
      ref,
      '--agent',
      '--crds',
      '--namespaces=one',
      '--functions',
      NOTE_FUNCTION,
    ]);
    await annotate(ref, { [NAMESPACES]: '*' });
    const synced = await sync(ref);
    expect(
      objectsIn(synced).map(({ kind }) => kind),
      synced.stderr,
    ).toEqual(['ServiceAccount', 'Role', 'RoleBinding', 'CustomResourceDefinition']);
    expect(objectsIn(added)).toEqual(expect.arrayContaining(objectsIn(synced)));
    // Many functions may write ConfigMaps there, so none says what the roles are.
    const configMaps = await site.rig.admin.list(ConfigMap, { namespace: 'longshore-system' });
    expect(configMaps.map((each) => each.metadata.name)).not.toContain(objectsIn(synced)[0].metadata.name);

    // A version with another field comes and goes, and the hub never has its CRD.
    async function deploy(shape: any) {
      const Tag = defineResource({
        group: 'sync.longshore.dev',
        version: 'v1',
        kind: 'Tag',
        spec: z.object(shape),
      });
      const version = deployedFrom('tag', '', {
        definitions: [defineController({ name: 'tag', for: Tag, reconcile() {} })],
      });
      for (const object of [DeployedFunction.crd(), version.configMap, version.function])
        await site.rig.admin.apply(object);
    }
    onTestFinished(() => site.rig.admin.delete(DeployedFunction, 'longshore-system/tag'));
    const hasTags = ({ stdout }) => stdout.includes('name: tags.sync.longshore.dev');
    const addAgain = (...flags: string[]) =>
      site.cli(['cluster', 'add', ref, '--agent', '--functions', NOTE_FUNCTION, ...flags]);
    await deploy({ colour: z.string() });
    expect(hasTags(await sync(ref))).toBe(true);
    await deploy({});
    for (const run of [await addAgain('--crds'), await sync(ref)])
      expect([hasTags(run), run.stderr]).toEqual([
        false,
        expect.stringContaining('would prune v1 spec.colour'),
      ]);
    expect(hasTags(await addAgain('--crds', '--drop-fields'))).toBe(true);
    expect(hasTags(await sync(ref))).toBe(true);
  });

  test('like `cluster add` and `cluster init`, keeps a CRD that a newer release has given a field', async () => {
    const ref = `${await tenantOf()}/east`;
    const add = (more = {}) => site.add(ref, { functions, namespaces: ['one'], crds: true, ...more });
    const { metadata, spec } = structuredClone(Note.crd());
    spec.versions[0].schema.openAPIV3Schema.properties.spec.properties.colour = { type: 'string' };
    const admins = [site.member.admin, site.rig.admin];
    for (const admin of admins) await admin.apply({ ...Note.crd(), spec });
    const haveColour = () =>
      Promise.all(
        admins.map(async (admin) =>
          /colour/.test(JSON.stringify(await admin.get(CustomResourceDefinition, metadata.name))),
        ),
      );
    const init = (...flags: string[]) =>
      site.cli(['cluster', 'init', '--functions', NOTE_FUNCTION, ...flags]);
    for (const said of [(await add()).proposal.warnings.join(), (await init()).stdout])
      expect(said).toContain('would prune v1 spec.colour');
    expect(await haveColour()).toEqual([true, true]);
    await Promise.all([add({ dropFields: true }), init('--drop-fields')]);
    expect(await haveColour()).toEqual([false, false]);
  });

  test("takes no other registration's account, no edited spec and no module from the member", async () => {
    const [tenant, other] = [await tenantOf(), await tenantOf()];
    const ref = `${tenant}/east`;
    const { proposal } = await site.add(ref, {
      functions,
      namespaces: ['three'],
      accountNamespace: 'three',
      crds: true,
    });
    await site.add(`${other}/east`, { functions, namespaces: ['two'] });
    const account = `three/${proposal.account.ref.name}`;
    await annotate(`${other}/east`, { [ACCOUNT_ANNOTATION]: account });
    const [sound, unnamed, borrowed] = await Promise.all([
      sync(ref),
      site.cli(['cluster', 'sync', ref]),
      sync(`${other}/east`),
    ]);
    expect(sound).toMatchObject({ code: 0, stdout: '', stderr: '' });
    expect(unnamed).toMatchObject({
      code: 1,
      stderr: expect.stringContaining('It was added with --functions'),
    });
    expect(borrowed).toMatchObject({
      code: 1,
      stderr: expect.stringContaining('made for this registration'),
    });

    const terms = JSON.stringify({ ...proposal.spec, namespaces: undefined });
    await site.member.admin.patch(ServiceAccount, account, {
      metadata: { annotations: { 'onboarding.longshore.dev/terms': terms } },
    });
    expect(await sync(ref)).toMatchObject({
      code: 1,
      stdout: '',
      stderr: expect.stringContaining('could have changed'),
    });
  });
});
