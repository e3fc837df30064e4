/**
 * Takes docs/operate/console-object.png from the real rbac function. After `npm run build`:
 *
 *   node --import tsx test/e2e/console/object-picture.ts
 */
import { fileURLToPath } from 'node:url';
import { definition, viewers } from '../../support/rbac.ts';
import { launchBrowser } from './browser.ts';
import { startBundled } from './bundled.ts';
import { TOKEN } from './fleet.ts';

const PICTURE = fileURLToPath(new URL('../../../docs/operate/console-object.png', import.meta.url));
const OBJECT = 'tenant=longshore-system&cluster=prod&kind=RBACDefinition&name=developers';

const hub = await startBundled();
const browser = await launchBrowser();
try {
  const page = await browser.newPage({ viewport: { width: 1440, height: 900 }, colorScheme: 'dark' });
  await hub.admin.apply(definition('developers', viewers('web', 'web', 'ann')));
  await page.goto(`${hub.url}/#/object?${OBJECT}&token=${encodeURIComponent(TOKEN)}`);
  await page.getByText('Ready=True').first().waitFor();
  await hub.admin.apply(
    definition('developers', viewers('web', 'web', 'ann', 'bob'), viewers('billing', 'billing', 'bob')),
  );
  await page
    .getByText(/Event Warning.*NamespaceMissing/)
    .first()
    .waitFor();
  await page.locator('h1').getByText('Not ready').waitFor();
  await page.waitForResponse('**/api/v1/summary');
  await page.waitForResponse('**/api/v1/summary');
  await page.screenshot({ path: PICTURE });
} finally {
  await Promise.all([browser.close(), hub.stop()]);
}
