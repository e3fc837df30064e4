// The bundled functions through to the page, which is reached over TLS through a proxy that serves it under a path.
import { readFile } from 'node:fs/promises';
import { RoleBinding } from 'longshore';
import type { Browser, Page } from 'playwright-core';
import { afterAll, beforeAll, describe, expect, it } from 'vitest';
import { binding, definition, user, viewers } from '../../support/rbac.ts';
import { until } from '../../support/until.ts';
import { launchBrowser } from './browser.ts';
import { startBundled } from './bundled.ts';
import {
  button,
  confirm,
  flawsOf,
  inTab,
  link,
  PHONE,
  region,
  sees,
  startReverseProxy,
  type Visit,
} from './tab.ts';

const PROD = 'tenant=longshore-system&cluster=prod';

let hub: Awaited<ReturnType<typeof startBundled>>;
let proxy: Awaited<ReturnType<typeof startReverseProxy>>;
let browser: Browser;

beforeAll(async () => {
  browser = await launchBrowser();
  hub = await startBundled();
  proxy = await startReverseProxy(hub.url, '/ops/longshore');
});

afterAll(() => Promise.all([browser?.close(), proxy?.stop(), hub?.stop()]));

const visit = (address: string, options: Visit, use: (page: Page) => Promise<void>) =>
  inTab(browser, address, { origin: proxy.url, ignoreHTTPSErrors: true, ...options }, use);

const bindingsOf = async (name: string) =>
  (await hub.admin.list(RoleBinding)).filter(({ metadata }) => metadata.name.startsWith(`${name}-`));

// These change the mode of the one cluster, so they run before the others.
it('says that work waits in a paused cluster, and asks before every way to active', async () => {
  await visit('', {}, async (page) => {
    await sees(page.locator('h1'), 'The cluster is healthy');
    await link(region(page, 'Clusters'), 'prod').click();
    await button(page, 'Observe only').click();
    await sees(page, 'their writes are shown and not sent');
    await page.getByLabel('Controller', { exact: true }).selectOption('rbac-namespace');
    await hub.admin.apply(definition('held', viewers('dev', 'web', 'ann')));
    await sees(region(page, 'What would change'), 'create RoleBinding web/held-dev-view');
    await button(page, 'Pause').click();
    await sees(page, 'Nothing runs.');

    await link(page, 'Fleet').click();
    await hub.admin.apply(definition('late', viewers('dev', 'web', 'bob')));
    await sees(page.locator('h1'), 'Work is waiting in 1 paused cluster');
    await page.getByRole('link', { name: /^Waiting: / }).click();
    await link(region(page, 'Objects'), 'RBACDefinition late').first().waitFor();
    await link(region(page, 'Objects'), 'prod').first().click();

    await button(page, 'Resume').click();
    await sees(page.getByRole('dialog'), /held back.*will be sent/);
    await page.keyboard.press('Enter');
    expect(await bindingsOf('held')).toEqual([]);
    await confirm(page, 'Resume');
    await until(async () => expect(await bindingsOf('held')).toHaveLength(1));
  });
});

describe.concurrent('the console', () => {
  it('counts an RBACDefinition that is not ready, with its reason and message', async () => {
    await hub.admin.apply(binding('web/taken-dev-view', 'ClusterRole/edit', [user('eve')]));
    await hub.admin.apply(definition('taken', viewers('dev', 'web', 'ann')));
    await hub.admin.apply(definition('lost', viewers('dev', 'nowhere', 'ann')));
    await visit('', {}, async (page) => {
      await sees(page.locator('h1'), 'The cluster needs attention');
      await page.getByRole('link', { name: /^Not ready: / }).click();
      await sees(page.getByRole('row', { name: 'RBACDefinition taken' }), /Conflict.*taken-dev-view/);
      await sees(page.getByRole('row', { name: 'RBACDefinition lost' }), /NamespaceMissing.*nowhere/);

      await link(page, 'RBACDefinition lost').click();
      await sees(page.locator('h1'), 'Not ready');
      await sees(region(page, 'Timeline'), /Event Warning.*NamespaceMissing.*nowhere/);
      await sees(region(page, 'Timeline'), /Condition Ready=False.*NamespaceMissing/);
      await page.setViewportSize(PHONE);
      expect(await flawsOf(page)).toEqual([]);
      await hub.admin.createNamespace('nowhere');
      await sees(page.locator('h1'), /^Ready$/);
      await link(region(page, 'Timeline'), 'Namespace nowhere created').first().click();
      await sees(page.locator('h1'), 'Namespace nowhere');
    });
  });

  it("shows the writes of every key in an RBACDefinition's timeline", async () => {
    await hub.admin.apply(definition('team', viewers('dev', 'api', 'ann')));
    await until(async () => expect(await bindingsOf('team')).toHaveLength(1));
    await visit(`/object?${PROD}&kind=RBACDefinition&name=team`, {}, async (page) => {
      await sees(region(page, 'Timeline'), 'create RoleBinding api/team-dev-view');
      await hub.admin.apply(definition('team', viewers('dev', 'api', 'ann', 'bob')));
      await sees(
        region(page, 'Timeline'),
        /rbac-namespace ran for api\/team.*update RoleBinding api\/team-dev-view.*subjects/,
      );
      expect(await region(page, 'Timeline').innerText()).not.toContain('rbac-cluster ran');
      await page.getByRole('button', { name: /that wrote nothing/ }).click();
      await sees(region(page, 'Timeline'), /rbac-cluster ran.*Wrote nothing/);
      await button(page, 'Requeue').click();
      await sees(region(page, 'Timeline'), 'rbac-namespace ran for api/team: requeued by');
      await link(page, 'RoleBinding api/team-dev-view').first().click();
      await sees(page, 'Owned by RBACDefinition team');
    });
  });

  it('says that a mistyped object or key does not exist, and offers no requeue', async () => {
    for (const named of ['kind=RBACDefinition', 'controller=rbac-namespace&namespace=api']) {
      await visit(`/object?${PROD}&${named}&name=taem`, { expected: /404/ }, async (page) => {
        await sees(page, 'No such object');
        expect(await button(page, 'Requeue').count()).toBe(0);
      });
    }
  });

  it('finds a Deployment by a part of its name, with the keyboard alone, and leads to its findings', async () => {
    const labels = { app: 'checkout' };
    const template = {
      metadata: { labels },
      spec: { containers: [{ name: 'till', image: 'shop/till:1', securityContext: { privileged: true } }] },
    };
    const spec = { selector: { matchLabels: labels }, template };
    const apiVersion = 'apps/v1';
    const annotations = { 'deployment.kubernetes.io/revision': '1' };
    const { metadata } = await hub.admin.apply({
      apiVersion,
      kind: 'Deployment',
      metadata: { namespace: 'web', name: 'checkout', annotations },
      spec,
    });
    // No controller manager runs, so the test makes the revision.
    const ownerReferences = [
      { apiVersion, kind: 'Deployment', name: 'checkout', uid: metadata.uid, controller: true },
    ];
    await hub.admin.apply({
      apiVersion,
      kind: 'ReplicaSet',
      metadata: { namespace: 'web', name: 'checkout-5d8f7c', labels, annotations, ownerReferences },
      spec,
    });
    await visit('/findings', {}, async (page) => {
      await sees(region(page, 'Worst first'), 'web/checkout');
      await page.keyboard.press('/');
      await page.keyboard.type('HECKO');
      await sees(region(page, 'Results').locator('td').first(), 'Deployment web/checkout');
      await page.keyboard.press('ArrowDown');
      await page.keyboard.press('Enter');
      await sees(region(page, 'Timeline'), /config-audit ran.*create ConfigAuditReport/);
      await region(page, 'Findings').getByRole('link').click();
      await sees(
        page.getByRole('row', { name: /privileged/i }).filter({ hasText: 'till' }),
        'Remove securityContext.privileged.',
      );
    });
  });

  it('lists a stalled Stack, and a FleetRBACDefinition whose copy is not ready', async () => {
    await hub.admin.apply({
      apiVersion: 'pulumi.com/v1',
      kind: 'Stack',
      metadata: { namespace: 'web', name: 'site' },
      spec: { stack: 'prod' },
    });
    await hub.admin.apply({
      apiVersion: 'longshore.dev/v1alpha1',
      kind: 'FleetRBACDefinition',
      metadata: { namespace: 'longshore-system', name: 'on-call' },
      spec: { clusterSelector: {}, rbacBindings: [viewers('dev', 'absent', 'ann')] },
    });
    await visit('/problems', {}, async (page) => {
      await sees(page.getByRole('row', { name: 'Stack web/site' }), /SpecInvalid: \w+/);
      await sees(page.getByRole('row', { name: 'FleetRBACDefinition longshore-system/on-call' }), /absent/);
      await link(page, 'FleetRBACDefinition longshore-system/on-call').click();
      await region(page, 'Timeline')
        .getByRole('link', { name: /^RBACDefinition .*on-call/ })
        .first()
        .click();
      await sees(page, 'Not ready');
    });
  });

  it('opens the raw queues under the path, with a cookie for TLS only', async () => {
    await visit('/workers', {}, async (page) => {
      const [tab] = await Promise.all([
        page.waitForEvent('popup'),
        page.getByText("Open BullMQ's jobs").click(),
      ]);
      await sees(tab, /^rbac-namespace$/);
      const board = tab.url();
      await tab.close();
      expect(await page.context().cookies()).toMatchObject([{ secure: true, path: '/ops/longshore/queues' }]);
      await button(page, 'Sign out').click();
      await until(async () => expect((await page.request.get(board)).status()).toBe(401));
    });
  });
});

it('adds a cluster behind an agent, and hands over its manifest and command', async () => {
  await visit(
    '/add',
    { viewport: PHONE, permissions: ['clipboard-read', 'clipboard-write'] },
    async (page) => {
      await page.getByLabel('Tenant').fill('web');
      await page.getByLabel('Name', { exact: true }).fill('edge');
      await button(page, 'Through an agent').click();
      await page.getByLabel("Agent's image").fill('longshore:ours');
      await button(page, 'Add the cluster').click();
      const [download] = await Promise.all([page.waitForEvent('download'), button(page, 'Download').click()]);
      expect(await readFile(await download.path(), 'utf8')).toMatch(/kind: Secret[^]*image: longshore:ours/);
      await button(page, 'Copy the command').click();
      await sees(page.getByRole('status'), 'Copied the command.');
      expect(await page.evaluate('navigator.clipboard.readText()')).toMatch(
        new RegExp(`^kubectl .* -f ${download.suggestedFilename()}$`),
      );
      expect(await flawsOf(page)).toEqual([]);
      await link(page, 'Go to the cluster').click();
      await sees(region(page, 'Details'), 'Has not joined yet');
    },
  );
});
