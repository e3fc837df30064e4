/**
 * Takes docs/controllers/findings.png from a fleet in which `config-audit` checks made-up workloads. After
 * `npm run build`:
 *
 *   node --import tsx test/e2e/console/findings-picture.ts [--stay]
 *
 * `--stay` takes no picture: it prints the console's link, and waits for Ctrl-C.
 */
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';
import { parseArgs } from 'node:util';
import { startFleetRig } from '../../support/fleet.ts';
import { hardenedContainer, hardenedPod, workload } from '../../support/workloads.ts';
import { AUDIT_DEFINITIONS, startAudit } from './audit.ts';
import { launchBrowser } from './browser.ts';
import { TOKEN } from './fleet.ts';

const PICTURE = fileURLToPath(new URL('../../../docs/controllers/findings.png', import.meta.url));
const CLUSTERS = { 'eu-west': ['storefront'], 'us-east': ['payments'], staging: ['search', 'kube-system'] };

const container = (name: string, fields: object) => ({ ...hardenedContainer(name), ...fields });
const plain = (name: string) => ({ name, image: `registry.example.com/${name}:latest` });
const privileged = container('proxy', { securityContext: { privileged: true } });

const { values } = parseArgs({ options: { stay: { type: 'boolean' } } });
const rig = await startFleetRig({ members: 0 });
try {
  const audit = await startAudit(rig, {
    namespaces: ['hub'],
    fleet: { hub: true, allowedServers: '127.0.0.1' },
  });
  for (const [name, namespaces] of Object.entries(CLUSTERS))
    await rig.register(rig, { tenant: 'shop', name, namespaces, definitions: AUDIT_DEFINITIONS });
  await audit.rollOut(
    'payments/checkout',
    7,
    hardenedPod({ hostPID: true, containers: [hardenedContainer(), privileged] }),
  );
  await audit.rollOut('payments/checkout', 8, hardenedPod({ hostPID: true }));
  await audit.rollOut('storefront/web', 23, { containers: [plain('web'), plain('cache')] });
  await audit.rollOut(
    'search/indexer',
    4,
    hardenedPod({ containers: [container('app', { resources: {} })] }),
  );
  await rig.admin.create(workload('CronJob', 'payments/settle', { containers: [plain('settle')] }));
  await rig.admin.create(
    workload('DaemonSet', 'search/log-agent', hardenedPod({ hostNetwork: true, hostIPC: true })),
  );
  const link = `${audit.url}/#/findings?token=${encodeURIComponent(TOKEN)}`;
  console.log(link);
  if (values.stay) {
    await audit.tryCandidate();
    await Promise.race(['SIGINT', 'SIGTERM'].map((signal) => once(process, signal)));
  } else {
    const browser = await launchBrowser();
    try {
      const page = await browser.newPage({ viewport: { width: 1440, height: 700 }, colorScheme: 'dark' });
      await page.goto(link);
      await page.getByText('6 results').waitFor({ timeout: 120_000 });
      await page.getByText('This view is incomplete').waitFor({ state: 'hidden' });
      await page.screenshot({ path: PICTURE });
    } finally {
      await browser.close();
    }
  }
} finally {
  await rig.stop();
}
