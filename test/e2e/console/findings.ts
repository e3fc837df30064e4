// The views of findings and functions, over the real `config-audit`. console.test.ts runs this in its browser.
import type { Browser, Page } from 'playwright-core';
import { expect, it, onTestFinished } from 'vitest';
import { RbacAssessmentReport } from '../../../functions/reports/index.ts';
import type { FleetRig } from '../../support/fleet.ts';
import { until } from '../../support/until.ts';
import { hardenedContainer, hardenedPod } from '../../support/workloads.ts';
import { startAudit } from './audit.ts';
import { flawsOf, inTab, link, PHONE, region, sees } from './tab.ts';

const fitsThePhone = async (page: Page) => expect(await flawsOf(page), page.url()).toEqual([]);

export function testFindings(shared: () => { rig: FleetRig; browser: Browser }) {
  it('follows a workload through the rollout that mends it, and shows what a candidate would write', async () => {
    const { rig, browser } = shared();
    const audit = await startAudit(rig, { namespaces: ['audited', 'kube-system'] });
    onTestFinished(audit.stop);
    const proxy = hardenedContainer('proxy');
    proxy.securityContext.readOnlyRootFilesystem = false;
    const scaleDown = await audit.rollOut(
      'audited/checkout',
      1,
      hardenedPod({ hostPID: true, containers: [hardenedContainer(), proxy] }),
    );

    await inTab(browser, '/findings', { origin: audit.url, viewport: PHONE }, async (page) => {
      const worst = region(page, 'Worst first');
      const names = () => worst.locator('td:first-child > a').allInnerTexts();
      await sees(worst, 'Deployment · revision 1');
      await page.getByRole('button', { name: 'Include built-in objects' }).click();
      await sees(worst, 'Built in');
      await page.getByRole('button', { name: 'Include built-in objects' }).click();
      await until(async () => expect(await names()).toEqual(['audited/checkout']));
      await page.getByLabel('Find by name').fill('bootstrap-sign');
      await sees(worst, 'Built in');
      await page.getByLabel('Find by name').fill('CHECK');
      await page.getByLabel('Namespace').fill('audited');
      await page.keyboard.press('Enter');
      await page.getByRole('button', { name: /\d+ high/ }).click();
      await until(async () => expect(await names()).toEqual(['audited/checkout']));
      await fitsThePhone(page);

      await link(page, 'audited/checkout').click();
      await sees(page.getByRole('row', { name: /KSV014.*proxy/ }), /Remedy.*readOnlyRootFilesystem/);
      await audit.rollOut('audited/checkout', 2, hardenedPod({ hostPID: true }));
      await sees(page.getByRole('row', { name: /KSV014/ }), 'Only in revision 1');
      await sees(region(page, 'Examined'), '2 revisions are in use');
      await region(page, '2 findings listed').waitFor();
      await fitsThePhone(page);
      await link(page, 'State and timeline').click();
      await sees(region(page, 'Timeline'), 'config-audit ran');
      // Both revisions have KSV010.
      await sees(region(page, 'Findings'), /^2 high$/);
      await page.goBack();
      await scaleDown();
      await sees(region(page, '1 finding listed'), 'KSV010');

      await link(page, 'KSV010').click();
      await sees(region(page, 'In 1 place, in 1 cluster'), 'audited/checkout');
      await fitsThePhone(page);
      await link(page, 'All findings').click();
      await worst.waitFor();
      expect(await page.getByLabel('Find by name').inputValue()).toBe('CHECK');
      expect(await page.getByLabel('Namespace').inputValue()).toBe('audited');
      expect(page.url()).toContain('severity=high');

      await link(page, 'Functions').click();
      await sees(region(page, 'In the image'), 'config-audit');
      await audit.tryCandidate('sdk.PersistentVolumeClaim');
      await sees(region(page, 'release-notes'), 'Observing');
      await sees(region(page, 'release-notes'), /lacks a permission.*persistentvolumeclaims/);
      await fitsThePhone(page);
      await link(page, 'See what would differ').click();
      await sees(page, 'This list is incomplete.');
      await audit.tryCandidate();
      await sees(region(page, 'It would write for 2 objects'), 'data.text');
      await fitsThePhone(page);

      const crd = RbacAssessmentReport.crd();
      await rig.admin.delete(crd, crd.metadata.name);
      await link(page, 'All functions').click();
      await sees(region(page, 'In the image'), /config-audit cannot watch.*RbacAssessmentReport/);
    });
  });
}
