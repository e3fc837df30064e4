import { execFile } from 'node:child_process';
import { join } from 'node:path';
import { promisify } from 'node:util';
import {
  ClusterRole,
  ConfigMap,
  CustomResourceDefinition,
  defineController,
  Role,
  RoleBinding,
  Secret,
  ServiceAccount,
} from 'longshore';
import { afterAll, afterEach, beforeAll, describe, expect, it, onTestFinished } from 'vitest';
import { parseAllDocuments } from 'yaml';
import { createClient } from '../../../infra/kube/client.ts';
import { readPem, tokenExpiry } from '../../../infra/kube/stored-credential.ts';
import { connectRedis } from '../../../infra/redis/connection.ts';
import { writeKubeconfig } from '../../../infra/sandbox/kubeconfig.ts';
import { ACCOUNT_ANNOTATION, ACCOUNT_LABEL } from '../../../worker/manifests/account.ts';
import { addCluster } from '../../../worker/tools/onboarding/add.ts';
import { CLUSTER_UID_ANNOTATION } from '../../../worker/tools/onboarding/hub.ts';
import { Admin } from '../../support/admin.ts';
import { podOf, render } from '../../support/chart.ts';
import { CliProcess } from '../../support/cli-process.ts';
import { NOTE_FUNCTION, notesIn } from '../../support/notes.ts';
import { type Onboarding, startOnboarding } from '../../support/onboarding.ts';
import { selfSigned } from '../../support/self-signed.ts';
import { startTcpProxy } from '../../support/tcp-proxy.ts';
import note from '../../support/note-function.ts';

const MODE = 'longshore.dev/mode';
const NOTE_CRD = 'notes.test.longshore.dev';
const HOUR = 3_600_000;

let site: Onboarding;
beforeAll(async () => void (site = await startOnboarding()));
afterEach(async () => {
  await site.rig.reset();
  for (const { metadata } of await site.rig.admin.list(Secret, {
    labelSelector: 'longshore.dev/secret-type',
  })) {
    await site.rig.admin.delete(Secret, `${metadata.namespace}/${metadata.name}`);
  }
});
afterAll(() => site.stop());

async function madeFor(account: string) {
  const kinds = [ServiceAccount, Secret, ClusterRole, Role, RoleBinding];
  const lists = kinds.map((kind) =>
    site.member.admin.list(kind, { labelSelector: `${ACCOUNT_LABEL}=${account}` }),
  );
  return (await Promise.all(lists))
    .flat()
    .map(({ kind, metadata }) => `${kind} ${metadata.namespace ?? ''}`.trim());
}

describe('cluster', () => {
  it('takes a cluster from a dry run through a rollout and a rotation to its removal', async () => {
    const { rig, member, cli, registered, statusWith } = site;
    const app = await rig.install([note], { fleet: { hub: true, allowedServers: '127.0.0.1' } });
    await app.start();
    const env = { LONGSHORE_SERVICE_ACCOUNT: app.name };
    // The member must lack both the CRD and the account's namespace, whichever tests ran before.
    const noteCrd = () => member.admin.get(CustomResourceDefinition, NOTE_CRD);
    if (await noteCrd()) await member.admin.delete(CustomResourceDefinition, NOTE_CRD);
    await expect.poll(noteCrd).toBeUndefined();
    const options = ['--functions', NOTE_FUNCTION, '--mode=observe', '--crds', '--account-namespace=rollout'];
    const add = ['cluster', 'add', 'shop/east', ...options];

    const dry = await cli([...add, '--dry-run'], env);
    const objects = parseAllDocuments(dry.stdout).map((document) => document.toJS());
    expect(objects.map(({ kind }) => kind).join(), dry.stderr).toBe(
      'Namespace,CustomResourceDefinition,ServiceAccount,ClusterRole,ClusterRoleBinding,Role,RoleBinding,Secret,Secret',
    );
    const account = objects[2].metadata.name;
    expect([await madeFor(account), await registered('shop/east')]).toEqual([[], undefined]);

    const added = await cli([...add, '--labels=env=prod'], env);
    expect(added.stdout, added.stderr).toMatch(
      /Registered shop\/east .*observe-only[^]*in 365 days[^]*has taken it up/,
    );
    expect(added.stdout).not.toContain('cluster init');
    const first = await registered('shop/east');
    expect(added.stdout + added.stderr).not.toContain(first.token.split('.')[2]);
    expect([await statusWith(first.token, 'configmaps'), await statusWith(first.token, 'secrets')]).toEqual([
      200, 403,
    ]);
    const notes = notesIn(member.admin, 'one');
    await notes.write('first', 'hello');
    expect((await cli(['cluster', 'resume', 'east'])).stdout).toBe('shop/east is now active.\n');
    await expect.poll(() => notes.copyOf('first')).toBe('hello');

    // Two rotations revoke the first token, so work goes on only if the new one is in use.
    await site.add('shop/east');
    expect(await statusWith(first.token, 'configmaps')).toBe(200);
    const { changes } = await site.add('shop/east');
    expect(changes.join('\n')).toContain(
      `deleted Secret rollout/${first.annotations['onboarding.longshore.dev/token-secret']}`,
    );
    await notes.converge('second', 'rotated');
    expect(app.logs.filter(({ level }) => ['warn', 'error'].includes(level))).toEqual([]);

    await app.stop();
    await Promise.all([cli(['cluster', 'pause', 'shop/east']), cli(['cluster', 'observe', 'hub'], env)]);
    await site.add('shop/east', { mode: 'active', labels: { tier: 'gold' } });
    const { items } = JSON.parse((await cli(['cluster', 'list', '-o', 'json'], env)).stdout);
    expect(items).toMatchObject([
      { name: 'hub', mode: 'observe', source: 'kubeconfig' },
      { name: 'east', mode: 'paused', server: member.plane.server, labels: { env: 'prod', tier: 'gold' } },
    ]);

    const { stdout } = await cli(['cluster', 'remove', 'shop/east']);
    expect([await registered('shop/east'), await notes.copyOf('first')]).toEqual([undefined, 'hello']);
    expect(await madeFor(account)).toContain('ServiceAccount rollout');
    const [, revoke] = /kubectl --context MEMBER (.*)/.exec(stdout)!;
    const { kubectl, kubeconfig, directory } = member.plane;
    await promisify(execFile)(kubectl, revoke!.split(' '), {
      env: { KUBECONFIG: kubeconfig, HOME: directory },
    });
    expect(await madeFor(account)).toEqual([]);
  });

  it('keeps two confined registrations of one cluster apart, whatever their tenants edit', async () => {
    const { rig, add, registered, statusWith } = site;
    const { proposal } = await add('shop/shared', { namespaces: ['one', 'two'] });
    await add('blog/shared', { namespaces: ['three'] });
    const reach = async (key: string) => {
      const { token } = await registered(key);
      return Promise.all(
        ['one', 'two', 'three'].map((name) => statusWith(token, `namespaces/${name}/configmaps`)),
      );
    };
    await add('shop/shared', { namespaces: ['one'] });
    await rig.admin.patch(Secret, 'shop/shared', {
      metadata: { annotations: { 'longshore.dev/namespaces': null } },
    });
    await add('shop/shared');
    expect((await registered('shop/shared')).annotations['longshore.dev/namespaces']).toBe('one');
    expect(await reach('shop/shared')).toEqual([200, 403, 403]);
    expect(await reach('blog/shared')).toEqual([403, 403, 200]);
    expect(await madeFor(proposal.account.ref.name)).not.toContain('Role two');

    const elsewhere = { 'onboarding.longshore.dev/account': 'default/other' };
    await rig.admin.patch(Secret, 'shop/shared', { metadata: { annotations: elsewhere } });
    await expect(add('shop/shared')).rejects.toThrow('say what it may do');
  });

  it('takes away what the new functions do not need, and asks before it changes them', async () => {
    const { add, registered, statusWith } = site;
    const reader = defineController({ name: 'reader', for: ServiceAccount, reconcile() {} });
    await add('shop/changing');
    await expect(add('shop/changing', { definitions: [reader], functions: undefined })).rejects.toThrow(
      'added with --functions note. Give that again',
    );
    await add('shop/changing', { definitions: [reader] });
    const { token } = await registered('shop/changing');
    expect([await statusWith(token, 'serviceaccounts'), await statusWith(token, 'configmaps')]).toEqual([
      200, 403,
    ]);
  });

  it('moves a name to another cluster only when told to, and leaves a foreign Secret alone', async () => {
    const { rig, hub, add, registered } = site;
    await add('shop/moving', { mode: 'paused' });
    await expect(add('shop/moving', {}, hub)).rejects.toThrow('is registered as another cluster');
    await add('shop/moving', { replace: true, allNamespaces: true, mode: 'active' }, hub);
    expect(await registered('shop/moving')).toMatchObject({
      server: rig.plane.server,
      annotations: { [MODE]: 'paused' },
    });

    await rig.admin.apply(
      Secret.of({ metadata: { namespace: 'shop', name: 'password' }, stringData: { a: 'b' } }),
    );
    await expect(add('shop/password')).rejects.toThrow("is not Longshore's");
  });

  it('says what a failure has left, and keeps the earlier registration working', async () => {
    const { rig, add, registered, statusWith } = site;
    await expect(add('shop/capped', { server: rig.plane.server })).rejects.toThrow(
      /does not work at[^]*created ServiceAccount[^]*Nothing is registered[^]*To undo: kubectl/,
    );
    const { proposal } = await add('shop/capped', { tokenLifetime: HOUR });
    const before = await registered('shop/capped');
    expect(tokenExpiry(before.token)! - Date.now()).toBeCloseTo(HOUR, -5);

    await expect(add('shop/capped', { server: rig.plane.server, namespaces: ['one'] })).rejects.toThrow(
      /does not work at .*certificate[^]*The registration is unchanged/,
    );
    expect(await registered('shop/capped')).toEqual(before);
    expect(await statusWith(before.token, 'configmaps')).toBe(200);
    expect(
      (await madeFor(proposal.account.ref.name)).filter((made) => made.startsWith('Secret')),
    ).toHaveLength(1);
  });

  it('revokes even the unbound tokens that the holder of a leaked one has asked for', async () => {
    const { member, add, registered, statusWith } = site;
    const { proposal } = await add('shop/leaked', { namespaces: ['one'] });
    const { namespace, name } = proposal.account.ref;
    const tokens = [(await registered('shop/leaked')).token];
    const holder = new Admin({ ...member.plane, adminToken: tokens[0] });
    onTestFinished(() => holder.close());
    const path = `/api/v1/namespaces/${namespace}/serviceaccounts/${name}/token`;
    const ask = async () => tokens.push((await holder.request('POST', path, { spec: {} })).status.token);
    await ask();
    await add('shop/leaked', { revoke: true });
    await expect(ask()).rejects.toMatchObject({ status: 401 });
    tokens.push((await registered('shop/leaked')).token);
    const statuses = tokens.map((token) => statusWith(token, 'namespaces/one/configmaps'));
    expect(await Promise.all(statuses)).toEqual([401, 401, 200]);
    expect(await statusWith(tokens[2], 'configmaps')).toBe(403);
  });

  it("makes a pruned settings Secret again, and looks for a pool's Secrets in no tenant's namespace", async () => {
    const { rig, add } = site;
    await add('shop/pruned', { mode: 'paused' });
    const app = await rig.install([note], { fleet: { hub: true, allowedServers: '127.0.0.1' } });
    await expect.poll(() => app.runtime.fleet.registrations()).toHaveLength(2);
    const key = 'shop/longshore-settings-pruned';
    await rig.admin.delete(Secret, key);
    await expect
      .poll(() => rig.admin.get(Secret, key))
      .toMatchObject({ metadata: { annotations: { [MODE]: 'paused' } } });
    expect((await app.requests()).filter(({ uri }) => uri.includes('pool-credentials'))).toEqual([]);
  });

  it('registers another address, and says when it cannot be tried', async () => {
    const { member, add, registered } = site;
    const proxy = await startTcpProxy(Number(new URL(member.plane.server).port));
    const server = `https://127.0.0.1:${proxy.port}`;
    expect((await add('shop/far', { server, crds: true })).proposal.warnings).toEqual([]);
    expect(proxy.accepted).toBeGreaterThan(0);
    await proxy.stop();
    expect((await add('shop/far')).proposal.warnings).toEqual([
      expect.stringContaining('does not answer from here'),
    ]);
    expect((await registered('shop/far')).server).toBe(server);
  });

  it("makes a pool's narrower credentials, binds a profile's subjects, and makes a token that never expires", async () => {
    const { member, add, registered, statusWith } = site;
    await expect(add('shop/cloud', { pool: 'pool' })).rejects.toThrow('Add shop/cloud without it first');
    const subjects = [{ kind: 'Group' as const, name: 'cloud-longshore' }];
    const { proposal } = await add('shop/cloud', {
      profile: 'eks',
      parameters: { cluster: 'east' },
      subjects,
    });
    await add('shop/cloud');
    expect(await registered('shop/cloud')).toMatchObject({
      token: undefined,
      annotations: { 'longshore.dev/profile': 'eks' },
    });
    const bindings = { apiVersion: ClusterRole.apiVersion, kind: 'ClusterRoleBinding' };
    const binding = await member.admin.get(bindings, `longshore-system:${proposal.account.ref.name}`);
    expect(binding.subjects).toContainEqual(expect.objectContaining(subjects[0]));

    await member.plane.startControllerManager();
    await add('shop/cloud', { pool: 'pool', namespaces: ['two'], tokenLifetime: 'never' });
    const { token, labels } = await registered('pool/shop.cloud');
    expect([tokenExpiry(token), labels['longshore.dev/secret-type']]).toEqual([
      undefined,
      'pool-credentials',
    ]);
    expect([
      await statusWith(token, 'namespaces/two/configmaps'),
      await statusWith(token, 'configmaps'),
    ]).toEqual([200, 403]);
  });

  it('works for someone who administers only a namespace of the member', async () => {
    const { member, east, add, registered, statusWith } = site;
    const metadata = { namespace: 'three', name: 'owner' };
    await member.admin.apply(
      Role.of({ metadata, rules: [{ apiGroups: ['*'], resources: ['*'], verbs: ['*'] }] }),
    );
    const roleRef = { apiGroup: Role.group, kind: 'Role', name: 'owner' };
    await member.admin.apply(
      RoleBinding.of({ metadata, roleRef, subjects: [{ kind: 'User', name: 'owner' }] }),
    );
    const config = { ...east.config, impersonate: { user: 'owner', groups: [], extra: {} } };
    const owner = { config, client: await createClient(config) };
    const definitions = [defineController({ name: 'maps', for: ConfigMap, reconcile() {} })];
    await add('blog/own', { definitions, namespaces: ['three'], accountNamespace: 'three' }, owner);
    await add('blog/own', { definitions }, owner);
    expect(await statusWith((await registered('blog/own')).token, 'namespaces/three/configmaps')).toBe(200);
    await owner.client.close();
  });

  it("finds its account again after a change of either cluster's CA, and never another's", async () => {
    const { rig, hub, east, add } = site;
    const rotated = async ({ config }: typeof hub) => {
      const data = selfSigned('next').cert + (await readPem(config.ca!, 'CA'));
      const next = { ...config, ca: { data } };
      const client = await createClient(next);
      onTestFinished(() => client.close());
      return { config: next, client };
    };
    const [own, other] = [await add('shop/rotating'), await add('blog/rotating')].map(
      ({ proposal }) => proposal.account.ref,
    );
    const annotate = (annotations: object) =>
      rig.admin.patch(Secret, 'shop/rotating', { metadata: { annotations } });
    await annotate({ [CLUSTER_UID_ANNOTATION]: null });
    const nextHub = {
      ...(await rotated(hub)),
      systemNamespace: 'longshore-system',
      serviceAccount: 'longshore',
    };
    const request = { ref: { tenant: 'shop', name: 'rotating' }, definitions: [note] };
    const { proposal } = await addCluster(nextHub, await rotated(east), request);
    expect(proposal).toMatchObject({ account: { ref: own }, isMoving: false });

    await annotate({ [ACCOUNT_ANNOTATION]: `${other!.namespace}/${other!.name}` });
    await expect(addCluster(nextHub, east, request)).rejects.toThrow(
      'The member has no account for this yet',
    );
  });

  it.each([
    ['absent/east', {}, 'The hub has no namespace absent'],
    ['shop/East', {}, 'name: must be lower-case'],
    ['shop/bad', { namespaces: ['absent'] }, 'The member has no namespace absent'],
    ['shop/bad', { labels: { 'longshore.dev/hub': 'true' } }, 'is reserved'],
    ['shop/bad', { profile: 'eks' }, '--profile needs --subjects'],
    [
      'shop/bad',
      { namespaces: ['one'], allNamespaces: true },
      '--all-namespaces cannot be used with --namespaces',
    ],
  ])('refuses %s with %j before it makes anything', async (key, options, message) => {
    const before = await site.member.admin.list(ServiceAccount, { labelSelector: ACCOUNT_LABEL });
    await expect(site.add(key, options)).rejects.toThrow(message);
    expect(await site.member.admin.list(ServiceAccount, { labelSelector: ACCOUNT_LABEL })).toEqual(before);
  });
});

describe('doctor', () => {
  const findingsOf = (stdout: string, subject: string) =>
    JSON.parse(stdout)
      .sections.find((section: any) => section.subject === subject)
      .findings.filter(({ status }: any) => status === 'warning' || status === 'error');

  it('finds each fault of a fleet in spite of a hung cluster, and writes nothing', async () => {
    const { rig, member, cli, add, registered } = site;
    const app = await rig.install([note], { fleet: { hub: true, allowedServers: '127.0.0.1' } });
    const proxy = await startTcpProxy(Number(new URL(member.plane.server).port));
    await add('blog/hung', { namespaces: ['three'], server: `https://127.0.0.1:${proxy.port}`, crds: true });
    proxy.silence();
    const poor = await add('shop/poor', { namespaces: ['one'], tokenLifetime: HOUR });
    await member.admin.patch(Role, `one/longshore-system:${poor.proposal.account.ref.name}`, {
      rules: (poor.proposal.rbac.find(({ metadata }) => metadata.namespace === 'one') as Role).rules!.filter(
        ({ resources }) => !resources!.includes('configmaps'),
      ),
    });
    const revoked = await rig.register(member, {
      tenant: 'shop',
      name: 'revoked',
      definitions: [note],
      namespaces: ['two'],
    });
    await member.admin.delete(ServiceAccount, revoked.user.split(':').slice(2).join('/'));
    await rig.register(member, {
      tenant: 'shop',
      name: 'barred',
      definitions: [note],
      namespaces: ['two'],
      server: 'https://127.0.0.2:1',
    });
    await app.stop();
    const outdated = await rig.admin.get(CustomResourceDefinition, NOTE_CRD);
    delete outdated.spec.versions[0].schema.openAPIV3Schema.properties.spec.properties.wait;
    await rig.admin.patch(CustomResourceDefinition, NOTE_CRD, { spec: outdated.spec });
    const revisions = () =>
      Promise.all(
        [rig, member].map(async ({ admin }) => (await admin.request('GET', '/api/v1/secrets?limit=1')).items),
      );
    const [before, writes] = [await revisions(), (await app.writes()).length];

    const { code, stdout, stderr } = await cli(
      ['doctor', '--functions', NOTE_FUNCTION, '--timeout=4s', '-o', 'json'],
      app.env,
    );
    await proxy.stop();
    expect(code, stderr).toBe(1);
    expect(findingsOf(stdout, 'Redis')).toEqual([]);
    expect(findingsOf(stdout, 'Hub')).toMatchObject([
      { check: 'crds', status: 'warning', details: [expect.stringContaining('wait')] },
      { check: 'expiry', status: 'warning', message: expect.stringContaining('The token expires') },
    ]);
    expect(findingsOf(stdout, 'Cluster blog/hung')).toMatchObject([
      { check: 'connection', message: 'No answer in time' },
    ]);
    expect(findingsOf(stdout, 'Cluster shop/poor')).toMatchObject([
      {
        details: ['get, list, watch, create, patch, delete configmaps in namespace one'],
        fix: expect.stringContaining('longshore cluster add shop/poor'),
      },
    ]);
    expect(findingsOf(stdout, 'Cluster shop/revoked')).toMatchObject([
      { message: 'The cluster refuses the credentials' },
    ]);
    expect(findingsOf(stdout, 'Cluster shop/barred')).toMatchObject([
      { fix: expect.stringContaining('--allowed-servers') },
    ]);
    expect(stdout).not.toContain((await registered('blog/hung')).token.split('.')[2]);
    expect(await revisions()).toEqual(before);
    const asked = (await app.writes()).slice(writes).map(({ resource }) => resource);
    expect(asked.filter((resource) => !resource!.startsWith('selfsubject'))).toEqual([]);
  });

  it("checks a single cluster's ServiceAccount and Redis on behalf of an administrator", async () => {
    const { rig, cli } = site;
    const app = await rig.install([note]);
    const { KUBECONFIG: _own, ...env } = app.env;
    const args = ['doctor', '--functions', NOTE_FUNCTION];
    const sound = await cli(args, env);
    expect([sound.code, sound.stdout], sound.stderr).toEqual([
      0,
      expect.stringMatching(/Redis \d+\.[^]*All is well/),
    ]);

    const redis = connectRedis(app.runtime.redis, 'queue', app.runtime.log);
    await redis.hset(`${app.name}:{old}:meta`, 'layout', '0');
    await redis.config('SET', 'maxmemory-policy', 'allkeys-lru');
    const [unsound, down, wrong] = await Promise.all([
      cli(['doctor'], env),
      cli(['doctor'], { ...env, REDIS_URL: `unix://${rig.redis.directory}/absent.sock` }),
      cli(['doctor', '--timeout=soon']),
    ]).finally(async () => {
      await redis.config('SET', 'maxmemory-policy', 'noeviction');
      redis.disconnect();
    });
    expect([unsound.code, down.code, wrong.code]).toEqual([1, 1, 2]);
    expect(unsound.stdout).toMatch(/WARNING +settings +.*allkeys-lru[^]*ERROR +layout .*layout 0/);
    expect(unsound.stdout).toMatch(
      /ServiceAccount longshore-system\/\S+ may not:[^]*rolebindings[^]*is not installed\n +Fix: /,
    );
    expect(down.stdout).toContain('Redis is unreachable');
  });

  /** Installs a release's accounts and CRDs. Its pods have the chart's variables and account, and the test's Redis. */
  async function installChart(namespace: string, values: object) {
    const { admin, plane, redis } = site.rig;
    const [objects] = await Promise.all([render(values, { namespace }), admin.createNamespace(namespace)]);
    const applied = objects.filter(({ kind }) => /Role|ServiceAccount|CustomResourceDefinition/.test(kind));
    await Promise.all(applied.map((object) => admin.apply(object)));
    onTestFinished(async () => {
      for (const { metadata } of applied.filter(({ kind }) => kind === CustomResourceDefinition.kind)) {
        await admin.delete(CustomResourceDefinition, metadata.name);
        await expect.poll(() => admin.get(CustomResourceDefinition, metadata.name)).toBeUndefined();
      }
    });
    const pods: Record<string, Record<string, string>> = {};
    for (const workload of objects.filter(({ kind }) => ['Deployment', 'CronJob'].includes(kind))) {
      const { serviceAccountName: account, containers } = podOf(workload).spec;
      const path = `/api/v1/namespaces/${namespace}/serviceaccounts/${account}/token`;
      const { token } = (await admin.request('POST', path, { spec: {} })).status;
      const KUBECONFIG = join(plane.directory, `${namespace}.${account}`);
      await writeKubeconfig(KUBECONFIG, { ...plane, token });
      const variables = containers[0].env.filter(({ name }: any) => !name.startsWith('REDIS_'));
      pods[account] = {
        ...Object.fromEntries(variables.map(({ name, value }: any) => [name, value])),
        KUBECONFIG,
        REDIS_URL: redis.url,
      };
    }
    return pods;
  }

  /** Runs `doctor` in each pod, and gives the errors by the pod's account. */
  async function errorsIn(pods: Record<string, Record<string, string>>) {
    const entries = Object.entries(pods).map(async ([account, env]) => {
      const { code, stdout, stderr } = await site.cli(['doctor', '--timeout=60s', '-o', 'json'], env);
      expect(stderr).toBe('');
      const findings = JSON.parse(stdout).sections.flatMap(({ findings }: any) => findings);
      const errors = findings.filter(({ status }: any) => status === 'error');
      expect(code).toBe(Math.min(errors.length, 1));
      return [account, errors];
    });
    return Object.fromEntries(await Promise.all(entries));
  }

  it("asks each pod of the chart for what its own role needs, and advises in the chart's terms", async () => {
    const pods = await installChart('plain', {
      functions: ['rbac', 'stack'],
      namespaces: ['shop'],
      rbac: { allowedRoles: ['view'] },
    });
    expect(await errorsIn(pods)).toEqual({
      'longshore-worker-stack': [],
      'longshore-watcher': [],
      'longshore-worker-rbac': [],
      'longshore-gateway': [],
    });

    async function revoke(account: string, verb: string, resource: string) {
      const key = `${resource === 'secrets' ? 'plain' : 'shop'}/plain:${account}`;
      const rules = (await site.rig.admin.get(Role, key)).rules.flatMap((rule: any) =>
        rule.resources.map((each: string) => ({
          ...rule,
          resources: [each],
          verbs: rule.verbs.filter((other: string) => other !== verb || each !== resource),
        })),
      );
      await site.rig.admin.patch(Role, key, { rules });
    }
    delete pods['longshore-worker-stack'];
    await revoke('longshore-watcher', 'watch', 'serviceaccounts');
    await revoke('longshore-worker-rbac', 'delete', 'serviceaccounts');
    await revoke('longshore-gateway', 'patch', 'secrets');
    const lacks = (detail: string) => [
      { details: [detail], fix: expect.stringMatching(/^Run `helm upgrade`/) },
    ];
    expect(await errorsIn(pods)).toMatchObject({
      'longshore-watcher': lacks('watch serviceaccounts in namespace shop'),
      'longshore-worker-rbac': lacks('delete serviceaccounts in namespace shop'),
      'longshore-gateway': lacks('patch secrets named longshore-webhook-tls in namespace plain'),
    });
  });

  it("passes in the small profile's pod, which has every role", async () => {
    const hub = { enabled: true, tenants: ['blog'] };
    const pods = await installChart('small', { profile: 'small', namespaces: ['blog'], hub });
    expect(await errorsIn(pods)).toEqual({ longshore: [] });

    await site.add('blog/barred');
    await site.rig.admin.delete(ClusterRole, 'small:longshore');
    const { longshore: errors } = await errorsIn(pods);
    expect(errors.at(-1).fix).toContain("Add the address to the chart's value hub.allowedServers");
    // One for each role.
    for (const lack of [/watch rbacdefinitions/, /patch rbacdefinitions\S+status/, /create tokenreviews/])
      expect(errors[0].details).toContainEqual(expect.stringMatching(lack));
  });

  it("passes in each pod of the chart's hub, and never has a pool narrow a member to its own functions", async () => {
    const { rig, member, cli } = site;
    const pods = await installChart('fleet', {
      functions: ['rbac', 'config-audit'],
      pools: { 'config-audit': { credentialsNamespace: 'pool', mode: 'cron' } },
      hub: { enabled: true, allowedServers: ['127.0.0.1'], enable: { 'config-audit': 'audited' } },
    });
    const added = await cli([
      'cluster',
      'add',
      'shop/east',
      '--functions=rbac,config-audit',
      '--crds',
      '--account-namespace=chart',
    ]);
    expect(added.stdout, added.stderr).toContain('also run in the hub, and write to it at once');
    // A pool with its own credentials learns of the fleet from a watcher.
    const watcher = new CliProcess(['watch', '--listen=127.0.0.1:0'], { env: pods['longshore-watcher'] });
    onTestFinished(async () => {
      await watcher.stop('SIGKILL');
    });
    const records = () => rig.admin.list(ConfigMap, { namespace: 'fleet' });
    await expect.poll(records).toHaveLength(2);
    expect(await errorsIn(pods)).toEqual({
      'longshore-watcher': [],
      'longshore-worker-rbac': [],
      'longshore-worker-config-audit': [],
      'longshore-gateway': [],
    });

    await rig.admin.patch(Secret, 'shop/east', { metadata: { labels: { audited: 'yes' } } });
    await expect.poll(async () => JSON.stringify(await records())).toContain('audited');
    const account = (await site.registered('shop/east')).annotations[ACCOUNT_ANNOTATION];
    await member.admin.delete(ClusterRole, account.replace('/', ':'));
    const { 'longshore-watcher': _watcher, 'longshore-gateway': _gateway, ...workers } = pods;
    const add = 'longshore cluster add shop/east --system-namespace fleet --functions';
    expect(await errorsIn(workers)).toMatchObject({
      'longshore-worker-rbac': [{ check: 'permissions', fix: `${add} ALL_FUNCTIONS_OF_THE_RELEASE` }],
      'longshore-worker-config-audit': [
        { check: 'registration', fix: `${add} config-audit --pool pool --all-namespaces` },
      ],
    });
  });
});
