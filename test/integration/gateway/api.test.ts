// The HTTP API of a fleet on one control plane. The tenant `shop` has three failing Notes and a sound one, and `bank`
// has one that fails. A test that changes this puts it back, and the next one waits until the API shows that.
import { afterAll, beforeAll, beforeEach, describe, expect, it, onTestFinished } from 'vitest';
import { Secret } from '../../../worker/sdk/builtin.ts';
import { ALL_VERBS, allowing, type ApiFleet, startApiFleet } from '../../support/api-fleet.ts';
import { ADMIN_TOKEN, ApiProbe } from '../../support/api.ts';
import { createAccess } from '../../support/fleet.ts';
import { Note } from '../../support/note-function.ts';
import { notesIn } from '../../support/notes.ts';
import { until } from '../../support/until.ts';

type Call = ReturnType<ApiProbe['as']>;

const EAST = '/clusters/shop/east';
const HOSTILE = '<b>bad</b> \u001b[2J';

let fleet: ApiFleet;
let api: ApiProbe;
let root: Call;
let shop: Call;
/** Lost its role before the first test, so that the wait for the cache passes meanwhile. */
let leaver: Call;
let shopToken: string;
let notes: ReturnType<typeof notesIn>;

const body = async (reply: ReturnType<Call>) => (await reply).body;
const audit = () => fleet.app.logs.filter((line) => line.audit);
const keyOf = (name: string, tenant = 'shop', as = shop) =>
  body(as(`GET /clusters/${tenant}/east/key?controller=note&namespace=${tenant}-work&name=${name}`));
const runsOf = async (name: string) => (await keyOf(name)).runs;
const get = (url: string, token?: string, headers = {}) =>
  fetch(url, { headers: token ? { authorization: `Bearer ${token}` } : headers });

/** Writes a Note that is deleted after the test. */
async function writeOwnNote(name: string, text: string, tenant = 'shop') {
  await notesIn(fleet.rig.admin, `${tenant}-work`).write(name, text);
  onTestFinished(async () => {
    await fleet.rig.admin.delete(Note, `${tenant}-work/${name}`);
    await until(async () =>
      expect(await keyOf(name, tenant, root)).toMatchObject({ exists: false, state: 'idle' }),
    );
  });
}

beforeAll(async () => {
  fleet = await startApiFleet();
  api = fleet.api;
  shopToken = await fleet.account('shop/owner', allowing(ALL_VERBS));
  [root, shop] = [api.as(ADMIN_TOKEN), api.as(shopToken)];
  leaver = api.as(await fleet.account('shop/leaver', allowing(['get'])));
  await until(async () => expect((await leaver(`GET ${EAST}`)).status).toBe(200));
  await fleet.rig.admin.delete(
    { apiVersion: 'rbac.authorization.k8s.io/v1', kind: 'RoleBinding' },
    'shop/leaver',
  );
  notes = notesIn(fleet.rig.admin, 'shop-work');
  await notesIn(fleet.rig.admin, 'bank-work').write('vault', 'a secret of the bank', { mishap: 'invalid' });
  for (const name of ['a', 'b', 'c']) await notes.write(name, HOSTILE, { mishap: 'invalid' });
  await notes.write('fine', 'one');
});
afterAll(() => fleet.stop());

beforeEach(async () => {
  await fleet.app.settled();
  await until(async () => {
    const summary = {
      health: { healthy: 1, degraded: 2 },
      modes: { active: 3 },
      counts: { failing: 4, running: 0 },
    };
    expect(await body(root('GET /summary'))).toMatchObject(summary);
    expect(await body(root('GET /findings'))).toMatchObject({ subjects: 5, complete: true });
  });
});

describe('a tenant', () => {
  it('sees its cluster, its failing keys page by page, and why a key ran', async () => {
    expect(await body(shop('GET /whoami'))).toMatchObject({
      user: 'system:serviceaccount:shop:owner',
      administrator: false,
      tenants: [{ name: 'shop', verbs: ALL_VERBS }],
    });
    expect(await body(shop(`GET ${EAST}`))).toMatchObject({
      health: 'degraded',
      problem: '3 keys are failing',
      agent: null,
      breaker: 'closed',
      quota: expect.objectContaining({ exceeded: false }),
      streams: { total: 2, synced: 2, problems: [] },
      lanes: [{ controller: 'note', counts: { failing: 3 } }],
    });
    const first = await body(shop('GET /failing?limit=2'));
    const second = await body(shop(`GET /failing?limit=2&cursor=${first.next}`));
    expect([first.total, second.next]).toEqual([3, null]);
    expect([...first.items, ...second.items]).toMatchObject(
      ['a', 'b', 'c'].map((name) => ({ name, error: HOSTILE, retrying: false })),
    );
    await writeOwnNote('fresh', 'one');
    await expect
      .poll(async () => (await runsOf('fresh')).at(-1))
      .toMatchObject({
        trigger: 'Note shop-work/fresh created',
        result: 'success',
        writes: expect.arrayContaining([expect.objectContaining({ action: 'create', kind: 'ConfigMap' })]),
      });
  });

  it("sees its findings on every route, and none of another's", async () => {
    const paths = ['', '/subjects', '/occurrences?id=cve-everywhere', '/occurrences?id=ONLY-bank-work'];
    const ask = (as: Call) => Promise.all(paths.map((path) => body(as(`GET /findings${path}`))));
    const [all, own] = [await ask(root), await ask(shop)];
    expect(all).toMatchObject([
      { totals: { critical: 4 }, failed: 4 },
      { total: 5 },
      { total: 5 },
      { total: 1 },
    ]);
    expect(own).toMatchObject([
      { totals: { critical: 3, medium: 4, low: 1 }, subjects: 4, failed: 3, clusters: [{ tenant: 'shop' }] },
      { total: 4, items: ['a', 'b', 'c', 'fine'].map((name) => ({ subject: { kind: 'Note', name } })) },
      { total: 4, clusters: 1, exact: true, complete: false },
      { total: 0, items: [] },
    ]);
    expect(
      await body(shop(`GET ${EAST}/findings?kind=Note&namespace=shop-work&name=a&limit=1`)),
    ).toMatchObject({
      publications: [{ key: { controller: 'note', name: 'a' }, parts: [{ error: 'invalid' }] }],
      items: [{ id: 'CVE-EVERYWHERE', detail: '<b>bad</b>  [2J' }],
      total: 2,
    });

    // The administrator's cursors stand in the bank's cluster, and the filters name its namespace.
    const cursorOf = async (path: string) => (await body(root(`GET /findings/${path}limit=1`))).next;
    const tries = await Promise.all(
      [
        `/findings/subjects?cursor=${await cursorOf('subjects?')}`,
        `/findings/occurrences?id=CVE-EVERYWHERE&cursor=${await cursorOf('occurrences?id=CVE-EVERYWHERE&')}`,
        '/findings?namespace=bank-work&cluster=east',
        '/findings/subjects?namespace=bank-work',
        `${EAST}/findings?kind=Note&namespace=bank-work&name=vault`,
      ].map((path) => body(shop(`GET ${path}`))),
    );
    expect(tries).toMatchObject([
      { total: 4 },
      { total: 4 },
      { subjects: 0 },
      { total: 0 },
      { code: 'missing' },
    ]);
    expect(JSON.stringify([own, tries])).not.toMatch(/bank|vault|longshore-system/);
  });

  it('requeues a key, the failing keys and a cluster, all of them its own', async () => {
    const key = { cluster: 'east', controller: 'note', namespace: 'shop-work' };
    const triggerOf = async (name: string) => (await runsOf(name))[0].trigger;
    const byHand = 'requeued by system:serviceaccount:shop:owner';
    expect(await body(shop('POST /requeue', { ...key, name: 'fine' }))).toMatchObject({ keys: 1 });
    await expect.poll(() => triggerOf('fine')).toBe(byHand);
    expect(await body(shop('POST /requeue', { failing: true }))).toMatchObject({ clusters: 1, keys: 3 });
    await expect.poll(() => triggerOf('b')).toBe(byHand);
    expect(await body(shop('POST /requeue', { cluster: 'east' }))).toMatchObject({ controllers: 1 });
    await expect.poll(() => triggerOf('fine')).toBe('resync');

    const vault = await keyOf('vault', 'bank', root);
    expect(vault.runs.map((run: any) => run.trigger)).not.toContain(byHand);
    expect((await shop('POST /requeue', { ...key, name: 'typo' })).status).toBe(404);
    expect((await shop('POST /requeue', { ...key, namespace: 'bank-work', name: 'vault' })).status).toBe(404);
    expect((await body(root('POST /requeue', { cluster: 'east' }))).error).toMatch(
      /Several tenants.*bank, shop/,
    );
  });

  it('observes, pauses and resumes its cluster', async () => {
    await writeOwnNote('draft', 'one');
    await expect.poll(() => notes.copyOf('draft')).toBe('one');
    expect((await body(shop(`POST ${EAST}/observe`))).mode).toBe('observe');
    await notes.write('draft', 'two');
    await expect
      .poll(async () => (await body(shop(`GET ${EAST}/observed`))).items)
      .toContainEqual(expect.objectContaining({ name: 'draft', remote: false }));
    expect(await notes.copyOf('draft')).toBe('one');
    const items = [await fleet.withholdRemoteWrite('shop', 'guest')];
    expect(await body(shop(`GET ${EAST}/observed?limit=1`))).toMatchObject({ items });
    expect(await body(shop(`GET ${EAST}/observed?controller=guest`))).toMatchObject({ items, total: 1 });
    expect(await body(shop(`GET ${EAST}/observed?controller=other`))).toMatchObject({ items: [], total: 0 });
    await expect
      .poll(() => body(shop(`GET ${EAST}/observed`)))
      .toMatchObject({ incomplete: '3 keys are failing' });
    const paused = await body(shop(`POST ${EAST}/pause`));
    expect([paused.mode, paused.withheld.keys >= 2]).toEqual(['paused', true]);
    expect(await body(shop(`POST ${EAST}/resume`))).toMatchObject({ mode: 'active', withheld: null });
    await expect.poll(() => notes.copyOf('draft')).toBe('two');
    expect(await body(shop(`GET ${EAST}/observed`))).toEqual({
      items: [],
      total: 0,
      next: null,
      incomplete: null,
    });
  });

  it('registers and removes a cluster, and no credential comes back or is logged', async () => {
    const namespaces = ['shop-more'];
    const { kubeconfig, token } = await createAccess(fleet.rig, {
      definitions: fleet.definitions,
      namespaces,
    });
    const west = { tenant: 'shop', name: 'west', kubeconfig, namespaces };
    const made = await shop('POST /clusters', west);
    expect(made).toMatchObject({ status: 201, body: { name: 'west', source: 'longshore' } });
    await notesIn(fleet.rig.admin, 'shop-more').converge('new', 'here');

    const refusals = [
      await shop('POST /clusters', west),
      await shop('POST /clusters', {
        ...west,
        name: 'b',
        kubeconfig: kubeconfig.replace('127.0.0.1', '127.0.0.2'),
      }),
      await shop('POST /clusters', {
        ...west,
        name: 'c',
        labels: { 'argocd.argoproj.io/secret-type': 'cluster' },
      }),
      await shop('POST /clusters', `{"kubeconfig": ${token}`),
    ];
    expect(refusals.map(({ status }) => status)).toEqual([409, 400, 400, 400]);
    expect((await shop('DELETE /clusters/shop/west')).status).toBe(204);
    expect((await shop('GET /clusters/shop/west')).status).toBe(404);
    expect(await fleet.rig.admin.get(Secret, 'shop/west')).toBeUndefined();

    const user = 'system:serviceaccount:shop:owner';
    const target = { tenant: 'shop', cluster: 'west' };
    expect(audit().filter((line) => line.target?.cluster === 'west')).toMatchObject([
      { user, action: 'registerCluster', target, outcome: 'done' },
      { user, action: 'registerCluster', target, outcome: 'refused', status: 409 },
      { user, action: 'removeCluster', target, outcome: 'done' },
    ]);
    const everything = JSON.stringify([made, refusals, fleet.app.logs]);
    for (const secret of [token, shopToken, ADMIN_TOKEN]) expect(everything).not.toContain(secret.slice(-20));
  });

  it('removes a registration that is refused, whatever the cause', async () => {
    const { data } = await fleet.rig.admin.get(Secret, 'shop/east');
    const labels = { 'longshore.dev/secret-type': 'cluster' };
    const refused = {
      empty: {},
      twin: { data },
      'no-agent': { stringData: { agent: 'damaged' } },
      frozen: { data, immutable: true, annotations: { 'longshore.dev/namespaces': 'NOT ONE' } },
    };
    const removals = Object.entries<any>(refused).map(async ([name, { annotations, ...rest }]) => {
      await fleet.rig.admin.apply(
        Secret.of({ metadata: { namespace: 'shop', name, labels, annotations }, ...rest }),
      );
      await expect
        .poll(async () => (await body(root(`GET /clusters/shop/${name}`))).health, { interval: 250 })
        .toBe('refused');
      expect((await shop(`DELETE /clusters/shop/${name}`)).status).toBe(204);
      await expect
        .poll(async () => (await shop(`GET /clusters/shop/${name}`)).status, { interval: 250 })
        .toBe(404);
    });
    await Promise.all(removals);
  });

  it("finds nothing of another's in any list or total", async () => {
    let release!: () => void;
    fleet.held.until = new Promise((resolve) => (release = resolve));
    await writeOwnNote('held', 'slow', 'bank');
    await expect
      .poll(async () => (await body(root('GET /workers'))).items[0].runs, { interval: 200 })
      .toMatchObject([{ tenant: 'bank', name: 'held' }]);
    const paths = [
      'whoami',
      'summary',
      'clusters',
      'controllers',
      'failing',
      'problems',
      'workers',
      'clusters?cluster=east',
      'search?q=l',
    ];
    const answers = await Promise.all(paths.map((path) => body(shop(`GET /${path}`))));
    release();
    expect(JSON.stringify(answers)).not.toMatch(/bank|longshore-system/);
    const [, summary, , controllers, , , workers] = answers;
    expect(summary).toMatchObject({ clusters: 1, counts: { failing: 3, running: 0 } });
    expect(controllers.items).toMatchObject([{ clusters: 1, counts: { failing: 3 } }]);
    expect(workers.items).toMatchObject([{ running: null, runs: [] }]);

    const { next } = await body(root('GET /failing?limit=1'));
    expect(JSON.stringify(await body(shop(`GET /failing?cursor=${next}`)))).not.toContain('bank');
  });

  it("gets the same refusal on every route, whether or not another's cluster exists", async () => {
    const bodies: Record<string, (tenant: string, cluster: string) => object> = {
      registerCluster: (tenant, name) => ({ tenant, name, kubeconfig: '{}' }),
      requeue: (tenant, cluster) => ({ tenant, cluster }),
    };
    const scoped = api.operations.filter(({ operation }) =>
      operation.description.includes("tenant's namespace"),
    );
    expect(scoped.length).toBeGreaterThan(14);
    for (const { method, path, operation } of scoped) {
      const attempt = async (tenant: string, cluster: string) => {
        const names = operation.parameters.filter((it: any) => it.in === 'query').map((it: any) => it.name);
        const query = Object.entries({
          tenant,
          cluster,
          controller: 'note',
          name: 'vault',
          kind: 'Note',
          id: 'x',
          q: 'vault',
        });
        const search = new URLSearchParams(query.filter(([name]) => names.includes(name)));
        const line = `${method} ${path.replace('{tenant}', tenant).replace('{cluster}', cluster)}?${search}`;
        const reply = await shop(line, bodies[operation.operationId]?.(tenant, cluster));
        return [reply.status, reply.body.error?.replace(tenant, 'TENANT')];
      };
      const real = await attempt('bank', 'east');
      expect(real[0], operation.operationId).toBe(403);
      expect(await attempt('nobody', 'nothing')).toEqual(real);
    }
    expect((await body(root('GET /clusters/bank/east'))).mode).toBe('active');
    expect(audit()).toContainEqual(expect.objectContaining({ action: 'pauseCluster', status: 403 }));
  });

  it('needs each verb apart, and can be kept to a named cluster', async () => {
    const reader = api.as(await fleet.account('shop/reader', allowing(['get'])));
    const changes = [
      reader(`POST ${EAST}/pause`),
      reader(`DELETE ${EAST}`),
      reader('POST /requeue', { failing: true }),
      reader('POST /clusters', { tenant: 'shop', name: 'x', kubeconfig: '{}' }),
    ];
    for (const change of changes) expect((await change).status).toBe(403);
    expect((await reader('GET /clusters')).status).toBe(200);

    const pauser = api.as(
      await fleet.account('shop/pauser', allowing(['pause'], { resourceNames: ['east'] })),
    );
    const lines = [`POST ${EAST}/resume`, 'POST /clusters/shop/north/resume', 'GET /clusters'];
    expect(await Promise.all(lines.map(async (line) => (await pauser(line)).status))).toEqual([
      200, 403, 403,
    ]);

    const auditor = api.as(await fleet.account('shop/auditor', allowing(['get']), { everywhere: true }));
    expect((await body(auditor('GET /summary'))).clusters).toBe(3);
  });
});

describe('the gateway', () => {
  it('wants a token on every path under /api', async () => {
    const lines = api.operations.map(({ method, path }) => `${method} ${path.replaceAll(/[{}]/g, '')}`);
    for (const token of [undefined, `${ADMIN_TOKEN}x`]) {
      for (const line of [...lines, 'GET /nothing', 'PUT /clusters', 'GET /clusters/%E0/x']) {
        const { status, headers } = await api.as(token)(line);
        expect([line, status, headers.get('www-authenticate')]).toEqual([line, 401, 'Bearer']);
      }
    }
    for (const path of ['/api', '/API/v1/clusters', '/api/v2/x'])
      expect((await get(api.url + path)).status).toBe(401);
  });

  it.each([
    ['GET /nothing', undefined, 404, /no such route/],
    ['PUT /clusters', undefined, 405, /GET, POST/],
    ['GET /clusters/shop/%E0', undefined, 400, /percent-encoding/],
    ['GET /clusters/shop/%0D%0A%7Bx%7D', undefined, 404, /"\\r\\n\{x\}"/],
    ['GET /clusters?tenant=A%2FB', undefined, 400, /tenant: must be/],
    ['GET /clusters?tenant=a&tenant=b', undefined, 400, /tenant: .*expected string/],
    ['GET /clusters?tennant=shop', undefined, 400, /tennant/],
    ['GET /failing?limit=501', undefined, 400, /limit: .*500/],
    ['GET /failing?cursor=a.b', undefined, 400, /cursor/],
    ['GET /failing?controller=other', undefined, 404, /These are: note/],
    [`GET ${EAST}/key?controller=note&name=x`, undefined, 400, /needs a namespace/],
    ['GET /findings?controller=other', undefined, 404, /These do: note/],
    ['GET /findings/subjects?severity=dire', undefined, 400, /severity: .*critical/],
    ['GET /findings/subjects?cursor=WzFd', undefined, 400, /cursor/],
    ['GET /findings/occurrences?id=a%09b', undefined, 400, /id: .*control characters/],
    ['GET /search?q=+', undefined, 400, /q: /],
    ['GET /search?q=a&cursor=WzFd', undefined, 400, /cursor/],
    ['POST /clusters', { tenant: 'shop', name: 'x' }, 400, /needs a kubeconfig, or agent/],
    ['POST /clusters', { tenant: 'shop', name: 'x', kubeconfig: '', crds: true }, 400, /crds: needs agent/],
    [
      'POST /clusters',
      { tenant: 'shop', name: 'x', agent: true, joinLifetime: 'soon' },
      400,
      /joinLifetime: /,
    ],
    ['POST /clusters', { tenant: 'shop', name: 'x', agent: true }, 409, /No gateway takes agents/],
    ['POST /requeue', {}, 400, /needs a cluster/],
    ['POST /requeue', undefined, 400, /body/],
    ['POST /requeue', '['.repeat(100_000), 400, /not a JSON object/],
    ['POST /clusters', { kubeconfig: 'x'.repeat(300_000) }, 413, /over 256 KiB/],
  ])('names the cause of a bad %s', async (line, sent, status, cause) => {
    expect(await root(line, sent)).toMatchObject({ status, body: { error: expect.stringMatching(cause) } });
  });

  it('shows /due and all of /metrics only to those who may see every tenant', async () => {
    const rules = [{ nonResourceURLs: ['/metrics'], verbs: ['get'] }];
    const scraper = await fleet.account('shop/scraper', rules, { everywhere: true });
    const statuses = (path: string) =>
      Promise.all(
        [undefined, shopToken, scraper, ADMIN_TOKEN].map(
          async (it) => (await get(api.url + path, it)).status,
        ),
      );
    expect(await statuses('/metrics')).toEqual([401, 200, 200, 200]);
    expect(await statuses('/metrics?tenant=bank')).toEqual([401, 403, 403, 200]);
    expect(await statuses('/metrics?tenant=a&tenant=b')).toEqual([401, 400, 400, 400]);
    expect(await statuses('/METRICS/')).toEqual([401, 200, 200, 200]);
    expect(await statuses('/due')).toEqual([401, 403, 403, 200]);
  });

  it("shows a tenant the metrics of its own clusters, with the functions' gauges, and no others", async () => {
    const url = `${await fleet.serve()}/metrics`;
    const series = async (token: string, query = '') =>
      (await (await get(url + query, token)).text()).split('\n').filter((line) => /^\w/.test(line));
    const own = await series(shopToken);
    expect(own).toEqual(
      expect.arrayContaining([
        'longshore_failing_keys{cluster="shop/east",controller="note"} 3',
        'longshore_over_quota{cluster="shop/east"} 0',
        'notes{cluster="shop/east",controller="note"} 4',
      ]),
    );
    expect(own.filter((line) => !line.includes('{cluster="shop/east"'))).toEqual([]);
    expect(await series(ADMIN_TOKEN, '?tenant=shop')).toEqual(own);
    expect((await series(ADMIN_TOKEN)).join()).toMatch(/bank\/east.*process_|process_.*bank\/east/);
    expect((await get(url, await fleet.account('shop/nobody', allowing(['pause'])))).status).toBe(403);
  });

  it('gives the queues to the administrator alone, to read', async () => {
    expect((await shop('POST /board-session')).status).toBe(403);
    const [setCookie] = (await root('POST /board-session')).headers.getSetCookie();
    expect(setCookie).toMatch(/Max-Age=900; Path=\/queues; .*HttpOnly; SameSite=Strict/);
    const cookie = setCookie.split(';')[0];
    const queues = `${api.url}/queues/api/queues`;
    const denied = [
      await get(queues),
      await get(queues, shopToken),
      await get(`${api.url}/api/v1/clusters`, undefined, { cookie }),
      await fetch(`${queues}/pause`, { method: 'PUT', headers: { cookie } }),
    ];
    expect(denied.map(({ status }) => status)).toEqual([401, 403, 401, 405]);

    const page = await (await get(`${api.url}/queues/`, undefined, { cookie })).text();
    expect(page).toContain('Longshore queues');
    expect(page).not.toMatch(/(href|src)="(https?:)?\/\//);
    const listed: any = await (await get(queues, undefined, { cookie })).json();
    expect(listed.queues.map(({ displayName }: any) => displayName).sort()).toEqual(['note']);
    expect((await root('DELETE /board-session')).headers.get('set-cookie')).toMatch(/^longshore-queues=;/);
  });

  it('slows a guesser and a flooder, and nobody else', async () => {
    const own = await ApiProbe.open(await fleet.serve());
    const many = async (count: number, token: (i: number) => string) => {
      const replies = Array.from({ length: count }, (_, i) => get(`${own.url}/api/v1/whoami`, token(i)));
      return (await Promise.all(replies)).filter(({ status }) => status === 429);
    };
    expect((await own.as(shopToken)('GET /whoami')).status).toBe(200);
    expect(await many(40, () => 'expired')).toEqual([]);
    const [guess] = await many(60, (i) => `guess-${i}`);
    expect(await guess.json()).toMatchObject({ error: expect.stringMatching(/failed log-ins/) });
    let flood: Response | undefined;
    while (!flood) [flood] = await many(50, () => ADMIN_TOKEN);
    expect([flood.headers.get('retry-after'), await flood.text()]).toEqual([
      '1',
      expect.stringMatching(/50 a second/),
    ]);
    expect((await own.as(shopToken)('GET /whoami')).status).toBe(200);
  });

  it('limits the reviews that one namespace can cause', async () => {
    const own = await ApiProbe.open(await fleet.serve());
    const tokens = await Promise.all(['one', 'two'].map((name) => fleet.account(`bank/${name}`, [])));
    let [asked, refusal] = [0, undefined as string | undefined];
    const ask = (token: string) => get(`${own.url}/api/v1/whoami?tenant=t${asked++}`, token);
    while (!refusal) {
      const replies = await Promise.all([...tokens, ...tokens, ...tokens, ...tokens].map(ask));
      refusal = await replies.find(({ status }) => status === 429)?.text();
    }
    expect(refusal).toMatch(/Too many access checks/);
    expect((await own.as(shopToken)('GET /clusters')).status).toBe(200);
  });

  it('can insist on an audience, and has no administrator without a token', async () => {
    const url = await fleet.serve({ apiToken: undefined, apiAudience: 'longshore' });
    const forUs = await fleet.account('shop/narrow', allowing(['get']), { audiences: ['longshore'] });
    const tokens = [forUs, shopToken, ADMIN_TOKEN, 'undefined'];
    const replies = await Promise.all(tokens.map((token) => get(`${url}/api/v1/clusters`, token)));
    expect(replies.map(({ status }) => status)).toEqual([200, 401, 401, 401]);
  });

  it('ends access soon after it is withdrawn', async () => {
    const status = async () => (await leaver(`GET ${EAST}`)).status;
    await expect.poll(status, { interval: 250, timeout: 15_000 }).toBe(403);
  });

  it('charts each tenant apart', async () => {
    const failures = async (reply: ReturnType<Call>) =>
      (await body(reply)).points.reduce((sum: number, point: any) => sum + point.failures, 0);
    await until(async () => {
      const replies = [root('GET /series'), root('GET /series?tenant=bank'), shop('GET /series')];
      const [all, ofBank, ofShop] = await Promise.all(replies.map(failures));
      expect(Math.min(ofBank, ofShop)).toBeGreaterThan(0);
      expect(ofShop).toBe(all - ofBank);
    });
  });

  it('lets no hub token in while the hub will not review it', async () => {
    const token = await fleet.account('shop/late', allowing(['get']));
    const role = fleet.app.rbac.find((it) => JSON.stringify(it.rules ?? []).includes('tokenreviews'));
    const rules = role.rules.filter((rule: any) => !rule.resources.includes('subjectaccessreviews'));
    await fleet.rig.admin.apply({ ...role, rules });
    // Each call names a new tenant, so that no cached decision answers it.
    let tenants = 0;
    const status = async () => (await api.as(token)(`GET /clusters?tenant=t${tenants++}`)).status;
    onTestFinished(async () => {
      await fleet.rig.admin.apply(role);
      await until(async () => expect(await status()).toBe(403));
    });
    await expect.poll(status).toBe(503);
    expect((await api.as(token)('GET /clusters')).status).toBe(503);
    expect((await root('GET /clusters')).status).toBe(200);
  });
});

it('lists and pauses clusters while Redis is down', async () => {
  await fleet.rig.redis.kill();
  await expect.poll(async () => (await body(root(`GET ${EAST}`))).health, { interval: 200 }).toBe('unknown');
  expect(await body(root(`POST ${EAST}/pause`))).toMatchObject({ mode: 'paused', counts: null });
  const { items, redisProblem } = await body(root('GET /clusters'));
  expect([items.length, redisProblem]).toEqual([3, expect.stringContaining('Redis')]);
  expect(await body(root('GET /summary'))).toMatchObject({ modes: { paused: 1 }, counts: null });
  // What an earlier test read stays cached for a second.
  for (const request of [['GET /failing'], ['GET /findings'], ['POST /requeue', { failing: true }]]) {
    await expect
      .poll(() => root(...request), { interval: 200 })
      .toMatchObject({ status: 503, body: { error: expect.stringContaining('Redis') } });
  }
  await fleet.rig.redis.restart();
  await expect
    .poll(async () => (await body(root('GET /clusters'))).redisProblem, { interval: 200 })
    .toBeNull();
  expect((await body(root(`POST ${EAST}/resume`))).mode).toBe('active');
});

it('answers every operation as the OpenAPI document says', async () => {
  const own = await ApiProbe.open(api.url);
  const namespaces = ['shop-south'];
  const { kubeconfig } = await createAccess(fleet.rig, { definitions: fleet.definitions, namespaces });
  const call = own.as(ADMIN_TOKEN);
  await call('POST /clusters', { tenant: 'shop', name: 'south', kubeconfig, namespaces });
  for (const mode of ['pause', 'observe', 'resume']) await call(`POST /clusters/shop/south/${mode}`);
  await call('DELETE /clusters/shop/south');
  await call('POST /requeue', { tenant: 'shop', failing: true });
  for (const method of ['POST', 'DELETE']) await call(`${method} /board-session`);
  const queries: Record<string, string> = {
    getKey: 'controller=note&namespace=shop-work&name=a',
    getObject: 'kind=Note&namespace=shop-work&name=a',
    getSubject: 'kind=Note&namespace=shop-work&name=a',
    search: 'q=a',
    listOccurrences: 'id=CVE-EVERYWHERE',
  };
  for (const { path, operation } of own.operations.filter(({ method }) => method === 'GET')) {
    await call(
      `GET ${path.replace('{tenant}/{cluster}', 'shop/east')}?${queries[operation.operationId] ?? ''}`,
    );
  }
  expect(own.document.openapi).toBe('3.1.0');
  expect([...own.exercised].sort()).toEqual(
    own.operations.map(({ operation }) => operation.operationId).sort(),
  );
});
