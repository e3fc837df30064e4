import { mkdtemp, readFile, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { inspect } from 'node:util';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { createClient } from '../../../../infra/kube/client.ts';
import { inClusterConfig } from '../../../../infra/kube/connect.ts';
import type { KubeClient } from '../../../../infra/kube/types.ts';
import { type ControlPlane, startControlPlane } from '../../../../infra/sandbox/control-plane.ts';
import { follow, testClient, typeOf, unique } from '../../../support/kube-harness.ts';
import { selfSigned } from '../../../support/self-signed.ts';

const EXEC_VERSION = 'client.authentication.k8s.io/v1';
const [alice, bob] = [selfSigned('alice'), selfSigned('bob')];
let directory: string;
let plane: ControlPlane;

beforeAll(async () => {
  directory = await mkdtemp(join(tmpdir(), 'longshore-credentials-'));
  await writeFile(join(directory, 'clients.crt'), alice.cert + bob.cert);
  plane = await startControlPlane({
    controllerManager: false,
    apiServerFlags: [`--client-ca-file=${join(directory, 'clients.crt')}`],
  });
});

afterAll(async () => {
  await plane?.stop();
  await rm(directory, { recursive: true });
});

async function userInfo(client: KubeClient) {
  const type = typeOf('authentication.k8s.io/v1', 'SelfSubjectReview', false);
  const review = await client.request<{ status: { userInfo: { username: string } } }>({
    method: 'POST',
    type,
    body: {},
  });
  return review.status.userInfo;
}

async function whoIs(client: KubeClient): Promise<string> {
  return (await userInfo(client)).username.replace('system:serviceaccount:default:', '');
}

/** The token of a new ServiceAccount. */
async function tokenFor(name: string): Promise<string> {
  const { client } = await testClient(plane);
  const target = { method: 'POST', type: typeOf('v1', 'ServiceAccount'), namespace: 'default' } as const;
  await client.request({ ...target, body: { metadata: { name } } });
  const answer = await client.request<{ status: { token: string } }>({
    ...target,
    name,
    subresource: 'token',
    body: {},
  });
  return answer.status.token;
}

async function save(content: string, file = join(directory, unique('file'))): Promise<string> {
  await writeFile(file, content);
  return file;
}

describe('files', () => {
  test('a 401 has the token file read again, and is retried once', async () => {
    const tokenFile = await save('revoked');
    const { client, codes } = await testClient(plane, { user: { tokenFile }, timeouts: { reread: 600_000 } });
    await expect(whoIs(client)).rejects.toMatchObject({ status: 401 });
    await save(`${await tokenFor('rotated')}\r\n`, tokenFile);
    expect(await whoIs(client)).toBe('rotated');
    expect(codes).toEqual([401, 401, 401, 201]);
  });

  test("a pod's token is followed as it rotates, and outlasts a missing file", async () => {
    await save(await readFile(plane.caFile, 'utf8'), join(directory, 'ca.crt'));
    const file = await save(await tokenFor('pod-before'), join(directory, 'token'));
    const env = { KUBERNETES_SERVICE_HOST: '127.0.0.1', KUBERNETES_SERVICE_PORT: new URL(plane.server).port };
    const client = await createClient(inClusterConfig(env, directory)!, { timeouts: { reread: 0 } });
    await rm(file);
    expect(await whoIs(client)).toBe('pod-before');
    await save(await tokenFor('pod-after'), file);
    expect(await whoIs(client)).toBe('pod-after');
    await client.close();
  });

  test('a client certificate is replaced once its key has been too', async () => {
    const [cert, key] = [await save(alice.cert), await save(alice.key)];
    const user = { 'client-certificate': cert, 'client-key': key };
    const { client } = await testClient(plane, { user, timeouts: { reread: 0 } });
    expect(await whoIs(client)).toBe('alice');
    await save(bob.cert, cert);
    expect(await whoIs(client)).toBe('alice');
    await save(bob.key, key);
    expect(await whoIs(client)).toBe('bob');
  });
});

describe('exec plugins', () => {
  /** A plugin that prints a status kept in a file, and records the KUBERNETES_EXEC_INFO of each run. */
  async function plugin(status: object) {
    const [statusFile, log] = [await save(JSON.stringify(status)), await save('')];
    const script = String.raw`
      printf '%s\n' "$KUBERNETES_EXEC_INFO" >>"$LOG"
      printf '{"apiVersion":"${EXEC_VERSION}","status":%s}' "$(cat "$0")"`;
    const exec = {
      apiVersion: EXEC_VERSION,
      command: 'sh',
      args: ['-c', script, statusFile],
      env: [{ name: 'LOG', value: log }],
      provideClusterInfo: true,
    };
    return {
      ...(await testClient(plane, { user: { exec } })),
      give: (next: object) => save(JSON.stringify(next), statusFile),
      runs: async () => (await readFile(log, 'utf8')).split('\n').filter(Boolean),
    };
  }

  test('one run serves many requests, and is told about the cluster', async () => {
    const { client, runs } = await plugin({ token: await tokenFor('plugged') });
    expect(await Promise.all([whoIs(client), whoIs(client), whoIs(client)])).toEqual(
      Array(3).fill('plugged'),
    );
    await whoIs(client);
    expect((await runs()).map((line) => JSON.parse(line))).toMatchObject([
      {
        apiVersion: EXEC_VERSION,
        kind: 'ExecCredential',
        spec: { interactive: false, cluster: { server: plane.server } },
      },
    ]);
  });

  test('it runs again at expiry, and may give a certificate', async () => {
    const expirationTimestamp = new Date().toISOString();
    const { client, give, codes } = await plugin({ token: await tokenFor('expiring'), expirationTimestamp });
    expect(await whoIs(client)).toBe('expiring');
    await give({ clientCertificateData: alice.cert, clientKeyData: alice.key });
    await expect.poll(() => whoIs(client)).toBe('alice');
    expect(codes).not.toContain(401);
  });

  test('many requests refused together cause one more run', async () => {
    const { client, give, runs } = await plugin({ token: 'revoked' });
    await expect(whoIs(client)).rejects.toMatchObject({ status: 401 });
    expect(await runs()).toHaveLength(2);
    await give({ token: await tokenFor('renewed') });
    const many = () => Promise.all(Array.from({ length: 5 }, () => whoIs(client).catch(() => 'refused')));
    await expect.poll(many).toEqual(Array(5).fill('renewed'));
    expect(await runs()).toHaveLength(3);
  });

  test.each([
    ['sh', 'echo "log in again: $API_TOKEN $0" >&2; exit 3', 'ended with status 3: log in again: ***'],
    ['sh', 'echo "$API_TOKEN"', 'did not print an ExecCredential'],
    ['sh', `echo '{"apiVersion":"${EXEC_VERSION}","status":{}}'`, 'must give a token'],
    ['sh', 'exec sleep 60', 'did not finish within 1 s'],
    ['longshore-absent-plugin', '', 'was not found. Install it.'],
  ])('a failure is explained without its secrets (%#)', async (command, script, cause) => {
    const exec = {
      apiVersion: EXEC_VERSION,
      command,
      args: ['-c', script, '--client-secret=hunter3'],
      env: [{ name: 'API_TOKEN', value: 'hunter2' }],
      installHint: 'Install it.',
    };
    const { client, codes } = await testClient(plane, { user: { exec }, timeouts: { login: 1000 } });
    const error = await whoIs(client).catch((thrown: unknown) => thrown);
    expect(error).toMatchObject({ name: 'LoginError', message: expect.stringContaining(cause) });
    expect(inspect(error)).not.toContain('hunter');
    expect(codes).toEqual([]);
  });
});

test('impersonation carries the user, uid, groups and extras', async () => {
  const extra = { 'example.com/team': ['a', 'b'] };
  const user = {
    token: plane.adminToken,
    as: 'zoë 李',
    'as-uid': '7',
    'as-groups': ['x', 'y'],
    'as-user-extra': extra,
  };
  const { client } = await testClient(plane, { user });
  const expected = { username: 'zoë 李', uid: '7', groups: ['x', 'y', 'system:authenticated'], extra };
  expect(await userInfo(client)).toEqual(expected);
  const type = typeOf('v1', 'ConfigMap');
  await expect(client.request({ method: 'GET', type })).rejects.toThrow('User "zoë 李" cannot list');
  expect(await (await follow(client, { type }, '1')).ended).toMatchObject({
    message: expect.stringContaining('User "zoë 李" cannot watch'),
  });
});
