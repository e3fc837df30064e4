// A cluster's certificates and users. TLS handshakes judge the certificates, as peers with older and newer files.
import { pbkdf2Sync } from 'node:crypto';
import { expiryOf, issueCertificate, Secret, Service } from 'longshore';
import { expect, it } from 'vitest';
import { parse } from 'yaml';
import { clusterLabels, setLabels, TYPE_LABEL } from '../../../functions/elastic/names.ts';
import { Elasticsearch } from '../../../functions/elastic/resource.ts';
import { textsOf } from '../../../functions/elastic/secrets.ts';
import { handshake, openssl, rsaCa } from '../../support/openssl.ts';
import { createPki } from '../../support/pki.ts';
import { admin, newNamespace } from './rig.ts';

type Files = Record<string, string>;

const DAY = 86_400_000;
const CHANGED_AT = 'longshore.dev/trust-changed-at';
const [HTTP, PUBLIC, REALM] = ['http-certs-internal', 'http-certs-public', 'xpack-file-realm'].map(
  (name) => `logs-es-${name}`,
);
const [SET_A, SET_B] = ['a', 'b'].map((set) => `logs-es-${set}-es-transport-certs`);
const ONE = [{ name: 'a', count: 1 }];
const BCRYPT = '$2a$10$N9qo8uLOickgx2ZMRZoMyeIjZAgcfl7p92ldGxad68LJZdL17lhWy';

export async function withSecrets() {
  const at = await newNamespace();
  const files = async (name: string) => textsOf(await at.get(Secret, name));
  return {
    ...at,
    files,
    put: (name: string, stringData: Files, metadata = {}) =>
      admin.apply(Secret.of({ metadata: { name, namespace: at.namespace, ...metadata }, stringData })),
    remove: (name: string) => admin.delete(Secret, `${at.namespace}/${name}`),
    /** The Secret's files, once `key` is there and differs from what it was. */
    async changed(name: string, key: string, before: Files = {}) {
      await expect.poll(async () => (await files(name))[key] ?? before[key]).not.toBe(before[key]);
      return files(name);
    },
    /** Has the wait for kubelets end. */
    async age(...names: string[]) {
      const metadata = { annotations: { [CHANGED_AT]: new Date(Date.now() - 601_000).toISOString() } };
      for (const name of names) await admin.patch(Secret, `${at.namespace}/${name}`, { metadata });
    },
  };
}

/** Whether a line of a realm's file has this name, and the hash of this password. */
export function accepts(file: string, name: string, password: string): boolean {
  const line = file.split('\n').find((each) => each.startsWith(`${name}:{PBKDF2}`));
  const [cost, salt, hash] = line?.split('}')[1]!.split('$') ?? [];
  return (
    !!line &&
    pbkdf2Sync(password, Buffer.from(salt!, 'base64'), Number(cost), 32, 'sha512').toString('base64') === hash
  );
}

const pairOf = (files: Files, prefix = '') => ({
  cert: files[`${prefix}tls.crt`]!,
  key: files[`${prefix}tls.key`]!,
});
const filesOf = ({ cert, key }: { cert: string; key: string }, prefix = '') => ({
  [`${prefix}tls.crt`]: cert,
  [`${prefix}tls.key`]: key,
});
const countIn = (files: Files) => files['ca.crt']!.split('BEGIN').length - 1;
export const serves = (files: Files, ca: string, servername: string) =>
  handshake(pairOf(files), { ca, servername });

/** Two nodes connect as Elasticsearch's do: each checks the other's certificate, and no name. */
function connects(a: Files, b: Files, pods = ['logs-es-a-0.', 'logs-es-b-0.']) {
  return handshake(
    { ...pairOf(a, pods[0]), ca: a['ca.crt'] },
    { ...pairOf(b, pods[1]), ca: b['ca.crt'], checkServerIdentity: () => undefined },
  );
}

export function identity(): void {
  it('names its Services, Pods and extra hosts, and has a transport leaf for each Pod that it has or wants', async () => {
    const at = await withSecrets();
    const tls = {
      selfSignedCertificate: { subjectAltNames: [{ dns: 'logs.example.com' }, { ip: '2001:db8::1' }] },
    };
    await at.create({
      nodeSets: [...ONE, { name: 'b', count: 0 }],
      http: { tls, service: { spec: { type: 'LoadBalancer' } } },
    });
    const first = await at.changed(HTTP, 'tls.crt');
    const published = await at.files(PUBLIC);
    const qualified = `logs-es-http.${at.namespace}`;
    for (const host of [
      'logs-es-http',
      qualified,
      `${qualified}.svc`,
      `${qualified}.es.local`,
      `logs-es-internal-http.${at.namespace}.svc`,
      `logs-es-a-0.logs-es-a.${at.namespace}.svc`,
      'logs.example.com',
    ])
      await serves(first, published['ca.crt']!, host);
    await serves(first, published['tls.crt']!, 'logs-es-http');
    expect(Object.keys(published)).toEqual(['ca.crt', 'tls.crt']);
    expect((await at.get(Secret, PUBLIC)).metadata.ownerReferences).toBeUndefined();

    await expect.poll(() => at.get(Service, 'logs-es-http')).toBeDefined();
    await admin.patch(
      Service,
      `${at.namespace}/logs-es-http`,
      { status: { loadBalancer: { ingress: [{ ip: '192.0.2.7' }] } } },
      'status',
    );
    const second = await at.changed(HTTP, 'tls.crt', first);
    expect(openssl('verify -verify_ip 192.0.2.7 -CAfile ca.crt tls.crt', second)).toContain('OK');
    expect(second['tls.key']).toBe(first['tls.key']);

    const before = await at.changed(SET_A, 'logs-es-a-0.tls.crt');
    await at.changed(SET_B, 'ca.crt');
    await at.edit({
      nodeSets: [{ name: 'a', count: 2 }],
      http: { tls: { selfSignedCertificate: { subjectAltNames: null } } },
    });
    const after = await at.changed(SET_A, 'logs-es-a-1.tls.crt');
    expect(after).toMatchObject(before);
    await expect.poll(() => at.get(Secret, SET_B)).toBeUndefined();
    await connects(before, after, ['logs-es-a-0.', 'logs-es-a-1.']);
    expect(openssl('x509 -in logs-es-a-1.tls.crt -noout -ext subjectAltName', after)).not.toContain('IP');
    await expect(serves(await at.files(HTTP), first['ca.crt']!, 'logs.example.com')).rejects.toThrow(
      'altnames',
    );
    await expect(handshake(pairOf(after, 'logs-es-a-0.'), { ca: first['ca.crt'] })).rejects.toThrow(
      'self-signed',
    );
  });

  it("renews ECK's expiring CAs with their keys, so that old and new files work in any mix", async () => {
    const at = await withSecrets();
    const ca = rsaCa(1);
    const leaf = async (host: string, prefix = '') => {
      const pair = await issueCertificate({
        commonName: 'eck',
        hosts: [host, '10.0.0.1'],
        uses: ['client', 'server'],
        issuer: ca,
        key: ca.key,
        validity: DAY,
      });
      return { ...filesOf({ ...pair, cert: pair.cert + ca.cert }, prefix), 'ca.crt': ca.cert };
    };
    const http = await leaf(`logs-es-http.${at.namespace}.es.local`);
    const node = await leaf(`logs-es-a-0.node.logs.${at.namespace}.es.local`, 'logs-es-a-0.');
    const labels = clusterLabels('logs');
    for (const layer of ['http', 'transport'])
      await at.put(`logs-es-${layer}-ca-internal`, filesOf(ca), { labels });
    await at.put(HTTP, http, { labels });
    await at.put(PUBLIC, { 'ca.crt': ca.cert }, { labels });
    await at.put(
      SET_A,
      { ...node, 'logs-es-a-7.tls.key': 'stale' },
      { labels: setLabels('logs', 'logs-es-a') },
    );
    await at.put('logs-es-elastic-user', { elastic: 'chosen-beforehand' });
    await at.create({ nodeSets: ONE });

    const [newHttp, newNode] = [
      await at.changed(HTTP, 'tls.crt', http),
      await at.changed(SET_A, 'ca.crt', node),
    ];
    expect(Object.keys(newNode).sort()).toEqual(Object.keys(node).sort());
    for (const name of [PUBLIC, 'logs-es-transport-certs-public', HTTP, SET_A]) {
      const files = await at.files(name);
      expect(countIn(files)).toBe(1);
      for (const [key, text] of Object.entries(files))
        if (key.endsWith('.crt')) expect(expiryOf(text)).toBeGreaterThan(Date.now() + 364 * DAY);
    }
    const host = `logs-es-http.${at.namespace}.es.local`;
    await serves({ ...newHttp, 'tls.key': http['tls.key']! }, ca.cert, host);
    await serves(http, newHttp['ca.crt']!, host);
    await connects(node, { ...newNode, 'logs-es-a-0.tls.key': ca.key }, ['logs-es-a-0.', 'logs-es-a-0.']);
    expect(accepts((await at.changed(REALM, 'users')).users!, 'elastic', 'chosen-beforehand')).toBe(true);
  });

  it('spreads trust in a new CA to every node set before any node uses it', async () => {
    const at = await withSecrets();
    await at.create({ nodeSets: [...ONE, { name: 'b', count: 1 }] });
    const states = [[await at.changed(SET_A, 'ca.crt'), await at.changed(SET_B, 'ca.crt')]];
    async function step(key: (pod: string) => string) {
      const [a, b] = states.at(-1)!;
      const next = [
        await at.changed(SET_A, key('logs-es-a-0'), a),
        await at.changed(SET_B, key('logs-es-b-0'), b),
      ];
      // Either kubelet may be a step behind.
      await Promise.all([connects(a!, next[1]!), connects(next[0]!, b!), connects(next[0]!, next[1]!)]);
      states.push(next);
    }
    await at.remove('logs-es-transport-ca-internal');
    await step(() => 'ca.crt');
    await at.age(SET_A);
    await at.rerun();
    expect(await at.files(SET_A)).toEqual(states[1]![0]);
    await at.age(SET_B);
    await step((pod) => `${pod}.tls.crt`);
    await at.age(SET_A, SET_B);
    await step(() => 'ca.crt');
    expect(states.map(([a]) => countIn(a!))).toEqual([1, 2, 2, 1]);
    expect((await at.files('logs-es-transport-certs-public'))['ca.crt']).toBe(states[3]![0]!['ca.crt']);
    await expect(connects(states[0]![0]!, states[3]![1]!)).rejects.toThrow();
  });

  it("serves a user's pair or signs with their CA, and reports an expired one and keeps the last", async () => {
    const at = await withSecrets();
    await at.create({ nodeSets: ONE });
    const generated = await at.changed(HTTP, 'tls.crt');
    await at.edit({ http: { tls: { certificate: { secretName: 'own' } } } });
    await expect
      .poll(async () => (await at.ready())?.message)
      .toContain('Secret own cannot be used: it does not exist');

    const { server, root } = await createPki('corp', ['logs.example.com']);
    const asSaved = (text: string) => `\uFEFF${text.replaceAll('\n', '\r\n')}`;
    await at.put('own', { 'tls.crt': asSaved(server.cert), 'tls.key': asSaved(server.key), 'ca.crt': '' });
    const own = await at.changed(HTTP, 'tls.crt', generated);
    await serves(own, root, 'logs.example.com');
    await serves(generated, own['ca.crt']!, 'logs-es-http');
    await at.age(HTTP);
    const settled = await at.changed(HTTP, 'ca.crt', own);
    await handshake(pairOf(own), {
      ca: settled['ca.crt'],
      servername: 'logs.example.com',
      allowPartialTrustChain: true,
    });

    const ca = { commonName: 'corp', uses: ['ca'] as const };
    const expired = await issueCertificate({ ...ca, validity: -1000 });
    await at.remove('own');
    await at.put('own', { 'ca.crt': expired.cert, 'ca.key': expired.key });
    await expect.poll(async () => (await at.ready()).message).toContain('ca.crt expired on');
    expect(await at.files(HTTP)).toEqual(settled);

    // In its last day, a leaf cannot be made to last any longer.
    const brief = await issueCertificate({ ...ca, validity: DAY / 2 });
    await at.put('own', { 'ca.crt': brief.cert, 'ca.key': brief.key });
    expect((await at.changed(HTTP, 'ca.crt', settled))['tls.crt']).toBe(own['tls.crt']);
    await at.age(HTTP);
    const signed = await at.changed(HTTP, 'tls.crt', own);
    await serves(signed, brief.cert, 'logs-es-http');
    expect(signed['tls.key']).not.toBe(own['tls.key']);
    await at.age(HTTP);
    expect(await at.changed(HTTP, 'ca.crt', signed)).toEqual({ ...signed, 'ca.crt': brief.cert });
  });

  it('takes users and roles as people save them, and names what it leaves out', async () => {
    const at = await withSecrets();
    await at.put('files', {
      users: `\uFEFF# staff\r\nann:${BCRYPT}\r\n\r\nbob:plain-password\r\nelastic-internal:${BCRYPT}\n${' '.repeat(50_000)}x`,
      users_roles: 'viewer: ann , cy\r\nsuperuser:ann\r\n',
    });
    await at.put('basic', { username: 'cy\n', password: 'pässword\n', roles: 'editor, viewer\n' });
    await at.put('roles', {
      'roles.yml':
        '\uFEFF---\r\n# none\r\n---\r\neditor: &e\r\n  cluster: [monitor]\r\n---\r\nviewer:\r\n  run_as: ["on"]\r\n',
    });
    await at.put('broken', { 'roles.yml': 'a: [' });
    await at.put('circular', { 'roles.yml': 'a: &a { metadata: *a }' });
    await at.put(
      'beat',
      { name: 'beat', passwordHash: BCRYPT, userRoles: 'eck_beat' },
      { labels: { ...clusterLabels('logs'), [TYPE_LABEL]: 'user' } },
    );
    await at.put(
      REALM,
      { 'roles.yml': 'eck_beat: {cluster: [monitor]}\ngone: {}' },
      { labels: clusterLabels('logs') },
    );
    const refs = (...names: string[]) => names.map((secretName) => ({ secretName }));
    await at.create({
      nodeSets: ONE,
      auth: { fileRealm: refs('files', 'basic', 'missing'), roles: refs('roles', 'broken', 'circular') },
    });

    const realm = await at.changed(REALM, 'users');
    const passwords = {
      ...(await at.files('logs-es-internal-users')),
      ...(await at.files('logs-es-elastic-user')),
      cy: 'pässword',
    };
    expect(
      Object.entries(passwords).filter(([user, password]) => accepts(realm.users!, user, password)),
    ).toHaveLength(7);
    expect(realm.users!.split('\n').filter((line) => !line.includes('PBKDF2'))).toEqual([
      `ann:${BCRYPT}`,
      `beat:${BCRYPT}`,
      '',
    ]);
    expect(realm.users_roles!.split('\n')).toEqual(
      expect.arrayContaining([
        'editor:cy',
        'viewer:ann,cy',
        'superuser:ann,elastic,elastic-internal',
        'eck_beat:beat',
      ]),
    );
    const roles = parse(realm['roles.yml']!, { version: '1.1' });
    expect(roles).toMatchObject({
      editor: { cluster: ['monitor'] },
      viewer: { run_as: ['on'] },
      eck_beat: {},
    });
    expect(roles.gone).toBeUndefined();
    await expect
      .poll(async () => (await at.ready())?.message)
      .toMatch(
        /broken has a roles.yml.*circular has.*files has .* line 4 of users, line 5 of users, line 6.*missing does not exist/,
      );
    expect(JSON.stringify(await at.read())).not.toContain('plain-password');
  });

  it("renews elastic's password, gives the user up on request, and deletes its public Secrets but no copy", async () => {
    const at = await withSecrets();
    const name = 'logs-es-elastic-user';
    await at.create({ nodeSets: ONE });
    const [first, realm] = [await at.changed(name, 'elastic'), await at.changed(REALM, 'users')];
    expect(first.elastic).toMatch(/^[a-z\d]{24}$/i);
    await at.remove(name);
    const renewed = await at.changed(REALM, 'users', realm);
    expect(accepts(renewed.users!, 'elastic', (await at.files(name)).elastic!)).toBe(true);
    expect(accepts(renewed.users!, 'elastic', first.elastic!)).toBe(false);

    await at.edit({ auth: { disableElasticUser: true } });
    const without = await at.changed(REALM, 'users', renewed);
    expect(without.users).not.toMatch(/^elastic:/m);
    await at.put('mine', { username: 'elastic', password: 'my-own-password', roles: 'superuser' });
    await at.edit({ auth: { disableElasticUser: null, fileRealm: [{ secretName: 'mine' }] } });
    expect(accepts((await at.changed(REALM, 'users', without)).users!, 'elastic', 'my-own-password')).toBe(
      true,
    );
    expect(await at.get(Secret, name)).toBeUndefined();

    await at.edit({ auth: null });
    await at.changed(name, 'elastic');
    await at.put('copy', await at.files(PUBLIC), { labels: (await at.get(Secret, PUBLIC)).metadata.labels });
    await admin.delete(Elasticsearch, at.key);
    await expect.poll(() => at.names(Secret)).toEqual(['copy', 'mine']);
  });

  it("overwrites no Secret of someone else's, and uses a password that another controller keeps", async () => {
    const at = await withSecrets();
    const { uid } = (await at.put('sealed', {})).metadata;
    const ownerReferences = [{ apiVersion: 'v1', kind: 'Secret', name: 'sealed', uid, controller: true }];
    const password = await at.put('logs-es-elastic-user', { elastic: 'from-a-vault' }, { ownerReferences });
    await at.put(HTTP, { precious: 'data' });
    await at.create({ nodeSets: ONE });
    await expect.poll(async () => (await at.ready())?.message).toContain(`${HTTP} is someone else's`);
    expect(await at.files(HTTP)).toEqual({ precious: 'data' });

    await at.remove(HTTP);
    await at.rerun();
    expect(accepts((await at.changed(REALM, 'users')).users!, 'elastic', 'from-a-vault')).toBe(true);
    expect(await at.get(Secret, 'logs-es-elastic-user')).toEqual(password);
  });
}
