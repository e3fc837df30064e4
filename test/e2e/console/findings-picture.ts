/**
 * Takes docs/controllers/findings.png from a real fleet with made-up findings. After `npm run build`:
 *
 *   node --import tsx test/e2e/console/findings-picture.ts [--stay]
 *
 * `--stay` takes no picture: it prints the console's link, and waits for Ctrl-C.
 */
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';
import { parseArgs } from 'node:util';
import { launchBrowser } from './browser.ts';
import { startConsoleFleet, TOKEN } from './fleet.ts';

const PICTURE = fileURLToPath(new URL('../../../docs/controllers/findings.png', import.meta.url));
const CLUSTERS = ['payments/eu-west', 'payments/us-east', 'search/eu-west', 'shop/eu-north', 'shop/staging'];
const SITES = ['storefront', 'checkout', 'catalog', 'docs'];
const PACKAGES = ['openssl', 'zlib', 'curl', 'busybox', 'libxml2'];
const SEVERITIES = ['low', 'medium', 'high', 'medium', 'low', 'medium', 'high', 'medium', 'critical'];

/** An older image has all the findings of a newer one. */
function container(name: string, age: number) {
  const findings = Array.from({ length: age * 7 }, (_, i) => ({
    id: `CVE-2099-${1000 + i}`,
    severity: SEVERITIES[i % SEVERITIES.length],
    detail: `${PACKAGES[i % PACKAGES.length]} 1.${i % 4}.0, fixed in 1.${i % 4}.${1 + (i % 7)}`,
  }));
  return { name, image: `registry.example.com/${name}:2.${12 - age}`, findings };
}

const { values } = parseArgs({ options: { stay: { type: 'boolean' } } });
const fleet = await startConsoleFleet();
try {
  for (const [i, ref] of CLUSTERS.entries()) {
    const namespace = ref.replace('/', '-');
    await fleet.register(ref, { namespaces: [namespace] });
    for (const [j, site] of SITES.entries()) {
      const error = i === 1 && j === 1 ? 'registry.example.com answered 401: UNAUTHORIZED' : undefined;
      const parts = [{ ...container(site, (i * 5 + j * 7 + 9) % 12), error }, container('proxy', i % 2)];
      await fleet.put(`${namespace}/${site}`, { parts });
    }
  }
  const link = `${(await fleet.start('run')).url}/#/findings?token=${encodeURIComponent(TOKEN)}`;
  console.log(link);
  if (values.stay) {
    await Promise.race(['SIGINT', 'SIGTERM'].map((signal) => once(process, signal)));
  } else {
    const browser = await launchBrowser();
    try {
      const page = await browser.newPage({ viewport: { width: 1440, height: 760 }, colorScheme: 'dark' });
      await page.goto(link);
      await page.getByText('Scan failed').waitFor();
      await page.getByText('This view is incomplete').waitFor({ state: 'hidden' });
      await page.screenshot({ path: PICTURE });
    } finally {
      await browser.close();
    }
  }
} finally {
  await fleet.rig.stop();
}
