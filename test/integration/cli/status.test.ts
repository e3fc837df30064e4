import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, it } from 'vitest';
import { freePort } from '../../../infra/sandbox/process.ts';
import { ADMIN_TOKEN, ApiProbe } from '../../support/api.ts';
import { type CliProcess, type Env, runCli } from '../../support/cli-process.ts';
import { type Harness, type Installation, startHarness } from '../../support/harness.ts';
import note from '../../support/note-function.ts';
import { NOTE_FUNCTION, notesIn } from '../../support/notes.ts';
import { selfSigned } from '../../support/self-signed.ts';
import { until } from '../../support/until.ts';

let harness: Harness;
let app: Installation;
let gateway: CliProcess;
let server: string;
let cluster: string;

const urlOf = (child: CliProcess) => child.logs.find(({ msg }) => msg === 'Listening')?.url;
const serve = (args: string[], env?: Env) =>
  app.spawn(['serve', '--functions', NOTE_FUNCTION, ...args], { LONGSHORE_API_TOKEN: ADMIN_TOKEN, ...env });
const cli = (args: string[], env?: Env) =>
  runCli(args, { env: { LONGSHORE_SERVER: server, LONGSHORE_API_TOKEN: ADMIN_TOKEN, ...env } });

async function file(name: string, text: string): Promise<string> {
  const path = join(harness.plane.directory, name);
  await writeFile(path, text);
  return path;
}

beforeAll(async () => {
  harness = await startHarness();
  app = await harness.install([note], { namespaces: ['shop'] });
  cluster = app.runtime.fleet.home.name;
  gateway = serve([]);
  await notesIn(harness.admin, 'shop').write('broken', 'x', { mishap: 'invalid' });
  await notesIn(harness.admin, 'shop').write('fine', 'x');
  await Promise.all([app.start(), gateway.ready()]);
  server = urlOf(gateway);
});
afterAll(() => harness.stop());

describe.concurrent('one cluster without a hub', () => {
  it('says what registering and pausing need, asks no hub about a token, and keeps /metrics open', async () => {
    const api = await ApiProbe.open(server);
    const needsHub = { status: 409, body: { error: expect.stringContaining('--hub') } };
    const root = api.as(ADMIN_TOKEN);
    expect(await root(`POST /clusters/longshore-system/${cluster}/pause`)).toMatchObject(needsHub);
    expect(await root('POST /clusters', { tenant: 'a', name: 'b', kubeconfig: '{}' })).toMatchObject(
      needsHub,
    );
    expect((await api.as(harness.plane.adminToken)('GET /clusters')).status).toBe(401);
    expect((await gateway.fetch('/metrics')).status).toBe(200);
    expect((await app.requests()).map(({ resource }) => resource)).not.toContain('tokenreviews');
  });

  it('shows the fleet, a cluster and the failing keys, and exits 1 while one fails', async () => {
    const [fleet, one, failing] = await Promise.all([
      cli(['status']),
      cli(['status', `longshore-system/${cluster}`]),
      cli(['status', '--failing', '-o', 'json']),
    ]);
    expect(fleet.stdout).toMatch(
      /^CLUSTER +OBJECT.*\n.* Note shop\/broken +failing .* this note is invalid\n\nTENANT +CLUSTER +MODE.*\nlongshore-system .* active +degraded +2\/2 .*1 key is failing\n/,
    );
    expect(one.stdout).toMatch(/^Namespaces: +shop$[^]*^note +\d +\d +0 +1 +0 +0$/m);
    expect(JSON.parse(failing.stdout).items).toMatchObject([
      { name: 'broken', error: 'this note is invalid' },
    ]);
    expect([fleet.code, one.code, failing.code]).toEqual([1, 1, 1]);
  });

  it('requeues a key, and shows why it ran', async () => {
    const tokenFile = await file('token', `\uFEFF${ADMIN_TOKEN}\r\n`);
    const requeued = await cli(['requeue', cluster, 'shop/fine', '--token-file', tokenFile], {
      LONGSHORE_API_TOKEN: 'no',
    });
    expect(requeued).toMatchObject({ code: 0, stdout: 'Requeued 1 key in 1 cluster.\n' });
    const stdout = expect.stringMatching(
      /requeued by longshore:administrator[^]*\n {2}create ConfigMap shop\/fine/,
    );
    await until(async () =>
      expect(await cli(['status', cluster, 'shop/fine'])).toMatchObject({ code: 0, stdout }),
    );
  });

  it.each<[string[], Env, number, RegExp]>([
    [['status'], { LONGSHORE_API_TOKEN: '' }, 2, /A token is needed/],
    [['status'], { LONGSHORE_API_TOKEN: 'wrong' }, 2, /not valid/],
    [['status', '\u009b2J'], {}, 2, /no cluster "\\u009b2J"/],
    [['requeue'], {}, 1, /Name a cluster, or give --failing/],
  ])('explains a failure of %j', async (args, env, code, cause) => {
    expect(await cli(args, env)).toMatchObject({ code, stdout: '', stderr: expect.stringMatching(cause) });
  });

  it('serves TLS and takes a new certificate, beside webhooks, while Redis is away', async () => {
    const [first, second] = [selfSigned('first'), selfSigned('second')];
    const [cert, key] = [await file('tls.crt', first.cert), await file('tls.key', first.key)];
    const [firstCa, secondCa] = [await file('first.crt', first.cert), await file('second.crt', second.cert)];
    const tls = ['--tls-cert-file', cert, '--tls-key-file', key];
    const child = serve([...tls, '--webhook-url', `https://127.0.0.1:${await freePort()}`], {
      REDIS_URL: `unix://${join(harness.plane.directory, 'no-redis.sock')}`,
    });
    const logged = (text: string) => until(() => expect(child.logs.map(({ msg }) => msg)).toContain(text));
    const status = (ca: string) => cli(['status', '--server', urlOf(child), '--ca-file', ca]);
    await logged('Ready');

    await writeFile(cert, second.cert);
    await logged('The listener keeps its last certificate');
    expect(await status(firstCa)).toMatchObject({
      code: 1,
      stdout: expect.stringMatching(/Health is unknown: Redis/),
    });
    await writeFile(key, second.key);
    await logged('The listener has a new certificate');
    const [stale, fresh] = await Promise.all([status(firstCa), status(secondCa)]);
    expect([stale.code, fresh.code, stale.stderr]).toEqual([2, 1, expect.stringContaining('--ca-file')]);
    expect(await child.stop()).toBe(0);
  });

  it('does not start with nothing to serve, or with half a certificate', async () => {
    const children = [serve([], { REDIS_URL: '' }), serve(['--tls-cert-file', '/nonexistent'])];
    expect(await Promise.all(children.map(({ exited }) => exited))).toEqual([1, 1]);
    expect(children[0].stderr).toMatch(/--webhook-url .* for the webhooks, or --redis .* for the API/);
    expect(children[1].stderr).toMatch(/Give both --tls-cert-file/);
  });
});
