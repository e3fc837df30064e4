import { ConfigMap } from 'longshore';
import type { Browser, Page } from 'playwright-core';
import { afterAll, beforeAll, describe, expect, it, onTestFinished } from 'vitest';
import { createAccess } from '../../support/fleet.ts';
import { NOTE_FUNCTION } from '../../support/notes.ts';
import { startTcpProxy } from '../../support/tcp-proxy.ts';
import { until } from '../../support/until.ts';
import { launchBrowser } from './browser.ts';
import { testFindings } from './findings.ts';
import { type ConsoleFleet, startConsoleFleet, TOKEN } from './fleet.ts';
import { button, confirm, flawsOf, inTab, link, PHONE, region, sees, type Visit } from './tab.ts';
import website from './website-function.ts';

const MARKUP = '<img src=x onerror="document.title=1"><script>document.title=1</script>&amp; "\'';
const ODD_NAME = '<b>a&b=c?#%2F+.';
const ODD_CLUSTER = 'arn:aws:eks/<i>hub?#%2F&x=';

const CVE = {
  id: 'CVE-2024-3094',
  severity: 'critical',
  detail: 'xz 5.6.0, fixed in 5.6.2',
  remedy: 'Upgrade xz',
  aliases: ['GHSA-rxwq'],
};
const APP = {
  name: 'app',
  image: 'shop/app:1',
  findings: [CVE, { id: ODD_NAME, severity: 'low', detail: MARKUP }],
};

let fleet: ConsoleFleet;
let browser: Browser;
let gateway: Awaited<ReturnType<ConsoleFleet['start']>>;

beforeAll(async () => {
  browser = await launchBrowser();
  fleet = await startConsoleFleet();
  const starting = fleet.start('run', { LONGSHORE_CLUSTER_NAME: ODD_CLUSTER });
  await fleet.register('shop/east', { labels: { env: 'production' } });
  await fleet.register('shop/west', { labels: { env: 'staging' } });
  await fleet.register('shop/trial', { mode: 'observe' });
  await fleet.register('bank/vault');
  await Promise.all([
    fleet.put('east/home', { parts: [APP, { name: 'proxy', image: MARKUP, error: MARKUP, findings: [] }] }),
    fleet.put('west/home'),
    fleet.put('trial/home', {
      parts: [
        { name: 'app', findings: [{ ...CVE, id: 'CVE-1', aliases: [], severity: 'high' }] },
        { name: 'static', uncovered: 'It has no known packages', findings: [] },
      ],
    }),
    fleet.put('vault/teller', { parts: [{ ...APP, findings: [CVE, { ...CVE, detail: 'liblzma' }] }] }),
    fleet.put('east/broken', { invalid: MARKUP }),
    fleet.put('vault/ledger', { invalid: 'a secret of the bank' }),
  ]);
  gateway = await starting;
  await until(async () => {
    const answer = await gateway.fetch('/api/v1/summary', { headers: { authorization: `Bearer ${TOKEN}` } });
    expect(await answer.json()).toMatchObject({ health: { healthy: 3, degraded: 2 } });
  });
});

afterAll(() => Promise.all([browser?.close(), fleet?.rig.stop()]));

const visit = (address: string, options: Visit, use: (page: Page) => Promise<void>) =>
  inTab(browser, address, { origin: gateway.url, ...options }, use);

const clustersOn = (page: Page) => region(page, 'Clusters').locator('td').getByRole('link').allInnerTexts();

describe.concurrent('the console', () => {
  it('signs in and out by token, and keeps it from the address and from lasting storage', async () => {
    await visit('/workers', { token: null, expected: /401/ }, async (page) => {
      await page.getByLabel('Token').fill('wrong');
      await page.keyboard.press('Enter');
      await sees(page.getByRole('alert'), /token/i);
      await page.getByLabel('Token').fill(` Bearer ${TOKEN} `);
      await page.keyboard.press('Enter');
      await sees(region(page, 'Queues'), 'website');
      await page.reload();
      await button(page, 'Sign out').click();
      await page.getByLabel('Token').waitFor();
      expect(await page.evaluate('sessionStorage.length')).toBe(0);

      // Pasted into an open tab, and with its plus sign unescaped.
      await page.goto(`${gateway.url}/#token=${TOKEN}`);
      await region(page, 'Clusters').waitFor();
      expect(page.url()).toBe(`${gateway.url}/#/`);
      expect(await page.context().storageState()).toEqual({ cookies: [], origins: [] });
      await page.goBack();
      expect(page.url()).not.toContain('token');
    });
  });

  it('lists the worst first, and keeps a filter through refreshes and the back button', async () => {
    await visit('', {}, async (page) => {
      await sees(page, '2 of 5 clusters need attention');
      await until(async () =>
        expect((await clustersOn(page)).slice(0, 2)).toEqual(['bank/vault', 'shop/east']),
      );
      await sees(region(page, 'Throughput'), 'runs/min');

      await page.getByLabel('Filter clusters').focus();
      await page.keyboard.type('SHOP env=');
      await page.waitForResponse('**/api/v1/clusters?*');
      await page.keyboard.type('stag');
      await until(async () => expect(await clustersOn(page)).toEqual(['shop/west']));
      await link(page, 'shop/west').click();
      await sees(region(page, 'Details'), '3 of 3 synced');
      await page.goBack();
      expect(await page.getByLabel('Filter clusters').inputValue()).toBe('SHOP env=stag');

      await page.getByLabel('Filter clusters').fill('nowhere');
      await button(page, 'Clear the filter').click();
      await button(page, '1 observe-only').click();
      await until(async () => expect(await clustersOn(page)).toEqual(['shop/trial']));
    });
  });

  it('keeps a selection and the scroll on a narrow screen, and asks nothing while hidden', async () => {
    // Other tests change the headline of `shop`, and the browser scrolls to make up for a line that is added above.
    const token = await fleet.tokenFor('bank', 'scroller', ['get']);
    await visit('', { token, viewport: { width: 375, height: 500 }, colorScheme: 'dark' }, async (page) => {
      await region(page, 'Latency').waitFor();
      const error = region(page, 'Problems').getByText('a secret of the bank');
      await error.evaluate((it) => it.scrollIntoView());
      await error.selectText();
      const place = await page.evaluate('scrollY');
      expect(place).toBeGreaterThan(0);
      await (await page.waitForResponse('**/api/v1/problems?*')).finished();
      expect(
        await page.evaluate('[scrollY, String(getSelection()), document.documentElement.scrollWidth]'),
      ).toEqual([place, 'a secret of the bank', 375]);
      await page.evaluate(`location.hash = '#/workers'`);
      await page.getByRole('heading', { name: 'Workers', exact: true }).waitFor();
      await page.goBack();
      await until(async () => expect(await page.evaluate('scrollY')).toBe(place));

      // A headless tab is never hidden by itself.
      const setHidden = (value: boolean) =>
        page.evaluate(`Object.defineProperty(document, 'hidden', { value: ${value}, configurable: true });
          document.dispatchEvent(new Event('visibilitychange'))`);
      await setHidden(true);
      await expect(page.waitForRequest('**/api/**', { timeout: 4000 })).rejects.toThrow('Timeout');
      await Promise.all([page.waitForRequest('**/api/v1/summary'), setHidden(false)]);
    });
  });

  it('keeps a session from a link with an old token, and an address from the next user', async () => {
    const next = await fleet.tokenFor('shop', 'next', ['get']);
    await visit('/cluster?tenant=bank&cluster=vault', { expected: /401/ }, async (page) => {
      await sees(page, 'a secret of the bank');
      await page.goto(`${gateway.url}/#/problems?tenant=bank&token=old`);
      await sees(page.getByRole('status'), "Could not sign in with the link's token.");
      await sees(page, 'vault/ledger');

      // The session ends by itself, so its address is still there.
      await page.evaluate(`sessionStorage.setItem('longshore.token', 'expired')`);
      await page.reload();
      await page.getByLabel('Token').fill(next);
      await page.keyboard.press('Enter');
      await region(page, 'Clusters').waitFor();
      expect(page.url()).toBe(`${gateway.url}/#/`);
      await page.goBack();
      await until(() => expect(page.url()).toBe(`${gateway.url}/#/`));
    });
  });

  it('asks a token with no rights for its tenant', async () => {
    await fleet.rig.admin.createNamespace('guests');
    const token = await fleet.tokenFor('guests', 'nobody', ['requeue']);
    await visit('', { token, expected: /403/, viewport: PHONE }, async (page) => {
      await page.getByLabel('Tenant').fill('bank');
      await page.keyboard.press('Enter');
      await sees(page, 'You may not read bank.');
      expect(await flawsOf(page)).toEqual([]);
    });
  });

  it('tells why an object ran, at the address of its key too, and requeues it', async () => {
    await visit(
      '/object?tenant=shop&cluster=east&controller=website&namespace=east&name=home',
      {},
      async (page) => {
        const timeline = region(page, 'Timeline');
        await sees(page.locator('h1'), 'Website east/home');
        await sees(timeline, 'create ConfigMap east/home');
        await sees(region(page, 'Findings'), 'Scan failed');
        await fleet.rig.admin.delete(ConfigMap, 'east/home');
        await link(timeline, 'ConfigMap east/home deleted').waitFor();
        await button(page, 'Requeue').click();
        await sees(page.getByRole('status'), 'Requeued east/home.');
        await sees(timeline, 'requeued by longshore:administrator');
      },
    );
  });

  it('shows names and errors as text', async () => {
    await visit('/failing?tenant=shop', {}, async (page) => {
      expect(await page.locator('td bdi').textContent()).toBe(MARKUP);
      await confirm(page, 'Requeue all failing');
      await sees(page.getByRole('status'), 'Requeued the failing objects.');
      await link(page, 'Website east/broken').click();
      await sees(region(page, 'Timeline'), MARKUP);
      expect(await page.locator('main :is(img, script)').count()).toBe(0);

      await page.getByLabel('Search objects').fill(ODD_NAME);
      await sees(page, 'No such object');
      await page.reload();
      await sees(page.locator('h1'), ODD_NAME);

      await link(page, 'Fleet').click();
      await link(region(page, 'Clusters'), `longshore-system/${ODD_CLUSTER}`).click();
      await sees(region(page, 'Details'), 'The hub');
      await sees(page.locator('h1'), ODD_CLUSTER);
    });
  });

  it('shows what observe-only would change', async () => {
    await visit('/cluster?tenant=shop&cluster=trial', {}, async (page) => {
      const changes = region(page, 'What would change');
      await sees(changes, 'create Service trial/home');
      await link(changes, 'trial/home').click();
      await sees(region(page, 'Timeline'), 'Not sent');
      expect(await fleet.rig.admin.get(ConfigMap, 'trial/home')).toBeUndefined();
    });
  });

  it('fits every view on a phone', async () => {
    await visit('', { viewport: PHONE }, async (page) => {
      await region(page, 'Latency').waitFor();
      const tabs = await page
        .locator('nav a')
        .evaluateAll((links) => links.map((it) => it.getAttribute('href')));
      const flaws: string[] = [];
      const site = 'tenant=shop&cluster=east&kind=Website&namespace=east&name=';
      for (const address of [
        ...tabs,
        '#/add',
        '#/search?q=e',
        '#/cluster?tenant=shop&cluster=trial',
        `#/cluster?tenant=longshore-system&cluster=${encodeURIComponent(ODD_CLUSTER)}`,
        `#/object?${site}home`,
        `#/object?${site}broken`,
        `#/subject?${site}home`,
        `#/occurrences?id=${CVE.id}`,
      ]) {
        await page.goto(`${gateway.url}/${address}`);
        await page.reload();
        flaws.push(...(await flawsOf(page)).map((flaw) => `${address}: ${flaw}`));
      }
      expect(flaws).toEqual([]);
    });
  });

  it("lets a tenant pause and resume its own cluster, and see no other's", async () => {
    const token = await fleet.tokenFor('shop', 'operator', ['get', 'pause']);
    await visit('', { token, expected: /403/ }, async (page) => {
      await sees(region(page, 'Problems'), 'east/broken');
      await until(async () => expect((await clustersOn(page)).sort()).toEqual(['east', 'trial', 'west']));
      expect(await page.content()).not.toMatch(/vault|bank|Add a cluster/);

      await link(region(page, 'Clusters'), 'west').click();
      await button(page, 'Pause').click();
      await sees(page, 'Nothing runs.');
      await Promise.all(Array.from({ length: 26 }, (_, i) => fleet.put(`west/late${i || ''}`)));
      await link(page, 'See what is waiting').click();
      await sees(page, '1–25 of 26');
      await link(page, 'Next page').click();
      await sees(page, '26–26 of 26');
      await link(page, 'Previous page').click();
      await sees(page, '1–25 of 26');
      await link(page, 'west').first().click();
      await region(page, 'Controllers').waitFor();
      expect(await page.getByRole('button', { name: 'Requeue' }).count()).toBe(0);
      expect(await fleet.rig.admin.get(ConfigMap, 'west/late')).toBeUndefined();
      await confirm(page, 'Resume');
      await until(async () => expect(await fleet.rig.admin.get(ConfigMap, 'west/late')).toBeDefined());

      await page.goto(`${gateway.url}/#/cluster?tenant=bank&cluster=vault`);
      await sees(page, /Not allowed.*may not get/);
    });
  });

  it('gives a reader no buttons', async () => {
    const token = await fleet.tokenFor('bank', 'reader', ['get']);
    await visit('/cluster?tenant=bank&cluster=vault', { token }, async (page) => {
      await sees(page, 'a secret of the bank');
      expect(await page.getByRole('button').allInnerTexts()).toEqual(['Sign out']);
      await link(page, 'See all 1').click();
      await sees(page, 'Rests until something changes');
      expect(await page.getByRole('button', { name: 'Requeue' }).count()).toBe(0);
    });
  });

  it('says when the API is away, keeps what it knew, and recovers', async () => {
    const proxy = await startTcpProxy(Number(new URL(gateway.url).port));
    const origin = `http://127.0.0.1:${proxy.port}`;
    await visit('/failing?tenant=bank', { origin, expected: /net::ERR_/ }, async (page) => {
      await sees(page, 'vault/ledger');
      proxy.refuse();
      await button(page, 'Requeue').click();
      await sees(page.getByRole('status'), 'Could not requeue vault/ledger. The gateway does not answer.');
      await sees(page.getByRole('alert'), 'The API is away.');
      await sees(page, 'vault/ledger');
      proxy.resume();
      await sees(page, /^Live$/);
      await link(page, 'Fleet').click();
      await region(page, 'Clusters').waitFor();
      expect(await page.getByRole('status').innerText()).toBe('');
    }).finally(() => proxy.stop());
  });

  it('leads from the worst workloads to their findings, to where a CVE runs and to why it ran', async () => {
    await visit('', {}, async (page) => {
      const worst = () => region(page, 'Worst first').locator('td:first-child > a').allInnerTexts();
      await link(page, 'Findings').click();
      await sees(page, 'At least 3 critical findings');
      await sees(page, /This view is incomplete.*Some objects are failing/);
      await until(async () => expect(await worst()).toEqual(['vault/teller', 'east/home', 'trial/home']));
      await button(page, '3 critical').click();
      await until(async () => expect(await worst()).toEqual(['vault/teller', 'east/home']));
      await button(page, 'Only failed scans').click();
      await page.reload();
      await until(async () => expect(await worst()).toEqual(['east/home']));

      await link(page, 'east/home').click();
      await sees(region(page, 'Examined'), 'Scan failed');
      expect(await region(page, 'Examined').locator('code').textContent()).toBe(MARKUP);
      // The severity has come along.
      await sees(region(page, '1 finding listed'), CVE.id);
      await button(page, '1 critical').click();
      await page.getByLabel('Filter findings').pressSequentially('onerror');
      await sees(region(page, '1 finding listed'), MARKUP);
      await link(page, ODD_NAME).click();
      await sees(region(page, 'In 1 place, in 1 cluster'), MARKUP);
      expect(await page.locator('main :is(img, script)').count()).toBe(0);

      await page.getByLabel('CVE or check').fill(' cve-2024-3094 ');
      await page.keyboard.press('Enter');
      await sees(region(page, 'In 2 places, in 2 clusters'), 'liblzma');
      await link(page, 'vault/teller').click();
      await link(page, 'State and timeline').click();
      await sees(region(page, 'Timeline'), 'create ConfigMap vault/teller');
    });
  });

  it('tells what was not covered from what is clean, and finds an ID by its alias, with its remedy', async () => {
    await visit('/findings', {}, async (page) => {
      await button(page, 'Only not covered').click();
      await sees(region(page, 'Worst first'), /1 result.*trial\/home.*Not covered/s);
      await link(page, 'trial/home').click();
      const part = region(page, 'Examined').getByRole('row', { name: /static/ });
      await sees(part, 'It has no known packages');
      expect(await part.innerText()).not.toContain('0');
    });
    await visit('/occurrences?id=ghsa-RXWQ', {}, async (page) => {
      await sees(page, '1 object not covered');
      await sees(region(page, 'In 2 places, in 2 clusters'), 'Upgrade xz');
      await link(page, 'vault/teller').click();
      await sees(region(page, '2 findings listed'), /app.*Upgrade xz/s);
    });
  });

  it('shows a tenant its own findings alone, and calls clean only what is known to be', async () => {
    const token = await fleet.tokenFor('shop', 'auditor', ['get']);
    await visit(
      `/occurrences?id=${CVE.id}`,
      { token, viewport: { width: 375, height: 700 } },
      async (page) => {
        await sees(region(page, 'In 1 place, in 1 cluster'), 'east/home');
        await page.getByLabel('CVE or check').fill('CVE-0');
        await page.keyboard.press('Enter');
        await sees(page, 'It is in none of the findings that are known');
        await link(page, 'Findings').click();
        await sees(region(page, 'Worst first'), 'trial/home');
        expect(await page.content()).not.toMatch(/vault|bank|teller/);
        expect(await page.evaluate('document.documentElement.scrollWidth')).toBe(375);
        await page.getByLabel('Cluster', { exact: true }).selectOption('shop/west');
        await sees(page, 'Nothing was found');
      },
    );
  });

  it('has no view of findings where no function publishes any', async () => {
    const { url } = await fleet.start('serve', {}, NOTE_FUNCTION);
    await visit('/findings', { origin: url }, async (page) => {
      await sees(page, 'There is no such page');
      expect(await link(page, 'Findings').count()).toBe(0);
    });
  });

  it('is served under a policy that allows only its own files', async () => {
    const { headers } = await gateway.fetch('/');
    expect(headers.get('content-security-policy')).toMatch(/^default-src 'none'; script-src 'self';/);
    expect(headers.get('content-security-policy')).not.toMatch(/unsafe|\*|http|data:/);
    expect(headers.get('x-content-type-options')).toBe('nosniff');
    expect((await gateway.fetch('/router.js')).status).toBe(404);
  });
});

testFindings(() => ({ rig: fleet.rig, browser }));

it('says when Redis is away, and still lists the clusters', async () => {
  // Only this test's gateway is cut off, so that the others keep their data.
  const proxy = await startTcpProxy(new URL(fleet.rig.redis.url).pathname);
  onTestFinished(() => proxy.stop());
  const { url } = await fleet.start('serve', { REDIS_URL: `redis://127.0.0.1:${proxy.port}` });
  proxy.refuse();
  await visit('', { origin: url, expected: /503/ }, async (page) => {
    await sees(page.getByRole('alert'), 'Redis is away.');
    await sees(page, 'The health of 5 clusters is unknown');
    await sees(region(page, 'Problems'), 'Not available');
    await until(async () => expect(await clustersOn(page)).toHaveLength(5));
    await link(page, 'Findings').click();
    await sees(page, 'Not available');
    expect(await region(page, 'Totals').count()).toBe(0);
  });
});

it('adds a cluster, says what its list of changes lacks, and removes it and a refused one', async () => {
  const { kubeconfig } = await createAccess(fleet.rig, { definitions: [website], namespaces: ['north'] });
  await fleet.put('north/flaky', { error: 'The registry is away' });
  // Its namespace is another cluster's.
  await fleet.register('shop/twin', { namespaces: ['vault'] });
  const token = await fleet.tokenFor('shop', 'owner', ['get', 'create', 'delete', 'pause']);
  await visit('', { token, expected: /40[04]/ }, async (page) => {
    await link(page, 'Add a cluster').click();
    await page.getByLabel('Name', { exact: true }).fill('north');
    await page.getByLabel('Namespaces').fill('north');
    await page.getByLabel('Labels').fill('env=test, tier=2');
    await page.getByLabel('Kubeconfig').fill('not: one');
    await button(page, 'Add the cluster').click();
    await sees(page.getByRole('status'), /Could not add north\. .*kubeconfig/i);
    await page
      .getByLabel('Read it from a file')
      .setInputFiles({ name: 'config', mimeType: 'text/plain', buffer: Buffer.from(kubeconfig) });
    await until(async () => expect(await page.getByLabel('Kubeconfig').inputValue()).toBe(kubeconfig));
    await button(page, 'Add the cluster').click();
    await sees(region(page, 'Details'), 'tier=2');
    await sees(region(page, 'What would change'), /This list is incomplete.*fail/);
    await button(page, 'Resume').click();
    await sees(page.getByRole('dialog'), /More may be written.*fail/);
    await page.keyboard.press('Escape');
    await confirm(page, 'Remove');
    await sees(page.getByRole('status'), 'Removed north.');

    await link(region(page, 'Clusters'), 'twin').click();
    await sees(page.locator('h1'), 'Refused');
    await confirm(page, 'Remove');
    await until(async () => expect((await clustersOn(page)).sort()).toEqual(['east', 'trial', 'west']));
  });
});
