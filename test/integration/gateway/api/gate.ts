import { expect, it } from 'vitest';
import { allowing } from '../../../support/api-fleet.ts';
import { ADMIN_TOKEN, ApiProbe } from '../../../support/api.ts';
import { until } from '../../../support/until.ts';
import { api, body, type Call, EAST, fleet, get, leaver, root, shop, shopToken } from './world.ts';

export function gateTests() {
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
    ['POST /requeue', {}, 400, /needs a cluster/],
    ['POST /requeue', undefined, 400, /body/],
    ['POST /requeue', '['.repeat(100_000), 400, /not a JSON object/],
    ['POST /clusters', { kubeconfig: 'x'.repeat(300_000) }, 413, /over 256 KiB/],
  ])('names the cause of a bad %s', async (line, sent, status, cause) => {
    expect(await root(line, sent)).toMatchObject({ status, body: { error: expect.stringMatching(cause) } });
  });

  it('shows /metrics and /due only to those who may see every tenant', async () => {
    const rules = [{ nonResourceURLs: ['/metrics'], verbs: ['get'] }];
    const scraper = await fleet.account('shop/scraper', rules, { everywhere: true });
    const statuses = (path: string) =>
      Promise.all(
        [undefined, shopToken, scraper, ADMIN_TOKEN].map(
          async (it) => (await get(api.url + path, it)).status,
        ),
      );
    expect(await statuses('/metrics')).toEqual([401, 403, 200, 200]);
    expect(await statuses('/METRICS/')).toEqual([401, 403, 200, 200]);
    expect(await statuses('/due')).toEqual([401, 403, 403, 200]);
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
    expect(listed.queues.map(({ displayName }: any) => displayName).sort()).toEqual([
      'note bulk',
      'note express',
    ]);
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
    let tenants = 0;
    await expect
      .poll(async () => (await api.as(token)(`GET /clusters?tenant=t${tenants++}`)).status)
      .toBe(503);
    expect((await api.as(token)('GET /clusters')).status).toBe(503);
    expect((await root('GET /clusters')).status).toBe(200);
  });
}
