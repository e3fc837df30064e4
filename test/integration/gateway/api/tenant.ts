import { expect, it } from 'vitest';
import { Secret } from '../../../../worker/sdk/builtin.ts';
import { ALL_VERBS, allowing } from '../../../support/api-fleet.ts';
import { ADMIN_TOKEN } from '../../../support/api.ts';
import { createAccess } from '../../../support/fleet.ts';
import { notesIn } from '../../../support/notes.ts';
import {
  api,
  audit,
  body,
  type Call,
  EAST,
  fleet,
  HOSTILE,
  notes,
  root,
  runsOf,
  shop,
  shopToken,
} from './world.ts';

export function tenantTests() {
  it('sees its cluster, its failing keys page by page, and why a key ran', async () => {
    expect(await body(shop('GET /whoami'))).toMatchObject({
      user: 'system:serviceaccount:shop:owner',
      administrator: false,
      tenants: [{ name: 'shop', verbs: ALL_VERBS }],
    });
    expect(await body(shop(`GET ${EAST}`))).toMatchObject({
      health: 'degraded',
      problem: '3 keys are failing',
      breaker: 'closed',
      streams: { total: 2, synced: 2, problems: [] },
      lanes: [{ controller: 'note', counts: { failing: 3 } }],
    });
    const first = await body(shop('GET /failing?limit=2'));
    const second = await body(shop(`GET /failing?limit=2&cursor=${first.next}`));
    expect([first.total, second.next]).toEqual([3, null]);
    expect([...first.items, ...second.items]).toMatchObject(
      ['a', 'b', 'c'].map((name) => ({ name, error: HOSTILE, retrying: false })),
    );
    expect((await runsOf('fine')).at(-1)).toMatchObject({
      trigger: 'Note shop-work/fine created',
      result: 'success',
      writes: expect.arrayContaining([expect.objectContaining({ action: 'create', kind: 'ConfigMap' })]),
    });
  });

  it("sees its findings on every route, and none of another's", async () => {
    await expect.poll(async () => (await body(root('GET /findings'))).complete, { interval: 200 }).toBe(true);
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

    const vault = await body(
      root('GET /clusters/bank/east/key?controller=note&namespace=bank-work&name=vault'),
    );
    expect(vault.runs.map((run: any) => run.trigger)).not.toContain(byHand);
    expect((await shop('POST /requeue', { ...key, name: 'typo' })).status).toBe(404);
    expect((await shop('POST /requeue', { ...key, namespace: 'bank-work', name: 'vault' })).status).toBe(404);
    expect((await body(root('POST /requeue', { cluster: 'east' }))).error).toMatch(
      /Several tenants.*bank, shop/,
    );
  });

  it('observes, pauses and resumes its cluster', async () => {
    expect((await body(shop(`POST ${EAST}/observe`))).mode).toBe('observe');
    await notes.write('fine', 'two');
    await expect
      .poll(async () => (await body(shop(`GET ${EAST}/observed`))).items)
      .toContainEqual(expect.objectContaining({ name: 'fine', remote: false }));
    expect(await notes.copyOf('fine')).toBe('one');
    const items = [await fleet.withholdVisit('shop', 'guest')];
    expect(await body(shop(`GET ${EAST}/observed?limit=1`))).toMatchObject({ items });
    expect(await body(shop(`GET ${EAST}/observed?controller=guest`))).toMatchObject({ items, total: 1 });
    expect(await body(shop(`GET ${EAST}/observed?controller=other`))).toMatchObject({ items: [], total: 0 });
    expect((await body(shop(`POST ${EAST}/pause`))).mode).toBe('paused');
    expect((await body(shop(`POST ${EAST}/resume`))).mode).toBe('active');
    await expect.poll(() => notes.copyOf('fine')).toBe('two');
    expect(await body(shop(`GET ${EAST}/observed`))).toEqual({ items: [], total: 0, next: null });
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

  it("finds nothing of another's in any list or total", async () => {
    let release!: () => void;
    fleet.gate.open = new Promise((resolve) => (release = resolve));
    await notesIn(fleet.rig.admin, 'bank-work').write('held', 'slow');
    await expect
      .poll(async () => (await body(root('GET /workers'))).items[0].runs, { interval: 200 })
      .toMatchObject([{ tenant: 'bank', name: 'held' }]);
    const paths = [
      'whoami',
      'summary',
      'clusters',
      'controllers',
      'failing',
      'workers',
      'clusters?cluster=east',
    ];
    const answers = await Promise.all(paths.map((path) => body(shop(`GET /${path}`))));
    release();
    expect(JSON.stringify(answers)).not.toMatch(/bank|longshore-system/);
    const [, summary, , controllers, , workers] = answers;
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
    const lines = [`POST ${EAST}/resume`, 'POST /clusters/shop/west/resume', 'GET /clusters'];
    expect(await Promise.all(lines.map(async (line) => (await pauser(line)).status))).toEqual([
      200, 403, 403,
    ]);

    const auditor = api.as(await fleet.account('shop/auditor', allowing(['get']), { everywhere: true }));
    expect((await body(auditor('GET /summary'))).clusters).toBe(3);
  });
}
