/**
 * Takes docs/operate/console.png from a real fleet under load. After `npm run build`:
 *
 *   node --import tsx test/e2e/console/picture.ts [--seconds 300] [--stay]
 *
 * `--stay` takes no picture: it prints the console's link, and keeps the load on until Ctrl-C.
 */
import { setTimeout as delay } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { parseArgs } from 'node:util';
import { startTcpProxy } from '../../support/tcp-proxy.ts';
import { launchBrowser } from './browser.ts';
import { type ConsoleFleet, startConsoleFleet, TOKEN } from './fleet.ts';

const PICTURE = fileURLToPath(new URL('../../../docs/operate/console.png', import.meta.url));
const TENANTS = ['payments', 'search', 'shop'];
const REGIONS = ['eu-west', 'eu-north', 'us-east', 'us-west', 'ap-south'];
const SITES = ['storefront', 'checkout', 'catalog', 'docs'];
const MODES = { 'search-staging': 'observe', 'payments-us-west': 'paused' } as const;
const UNREACHABLE = 'shop-ap-south';

async function populate(fleet: ConsoleFleet, proxyPort: number): Promise<string[]> {
  const busy: string[] = [];
  for (const tenant of TENANTS) {
    for (const region of [...REGIONS, 'staging']) {
      const name = `${tenant}-${region}`;
      await fleet.register(`${tenant}/${region}`, {
        namespaces: [name],
        labels: region === 'staging' ? { env: 'staging' } : { env: 'production', region },
        mode: MODES[name],
        server: name === UNREACHABLE ? `https://127.0.0.1:${proxyPort}` : undefined,
      });
      const keys = SITES.map((site) => `${name}/${site}`);
      await Promise.all(keys.map((key) => fleet.put(key)));
      busy.push(...keys);
    }
  }
  await fleet.put('payments-eu-west/ledger', {
    unready: 'The certificate for ledger.example.com is not issued yet',
  });
  await fleet.put('payments-eu-west/refunds', {
    invalid: 'spec.domain: refunds.example.com belongs to another Website',
  });
  await fleet.put('search-us-east/suggest', { error: 'The registry answered 429 for suggest:4.12.0' });
  await fleet.put('search-us-east/images', {
    unready: 'The DNS challenge for images.example.com has timed out',
  });
  await fleet.put('shop-eu-north/returns', { unready: 'The issuer letsencrypt does not exist' });
  await fleet.put('shop-eu-north/gifts', {
    error: 'Services is forbidden: exceeded quota: services, limited: 6',
  });
  return busy;
}

/** A swell of changes, with a release to every cluster now and then. */
async function keepBusy(fleet: ConsoleFleet, keys: string[], stop: AbortSignal): Promise<void> {
  const began = performance.now();
  for (let turn = 0; !stop.aborted; turn++) {
    const second = (performance.now() - began) / 1000;
    const isRelease = second % 130 > 105;
    const perSecond = isRelease ? 12 : 4 + 1.5 * Math.sin(second / 14);
    const spec = { release: String(turn), wait: 20 + ((turn * 37) % 60) * (isRelease ? 6 : 1) };
    await Promise.all([fleet.put(keys[(turn * 7) % keys.length], spec), delay(1000 / perSecond)]);
  }
}

async function takePicture(link: string): Promise<void> {
  const browser = await launchBrowser();
  try {
    const page = await browser.newPage({ viewport: { width: 1440, height: 940 }, colorScheme: 'dark' });
    await page.goto(link);
    await page.locator('canvas').nth(2).waitFor();
    await page.waitForLoadState('networkidle');
    await page.screenshot({ path: PICTURE, fullPage: true });
  } finally {
    await browser.close();
  }
}

const { values } = parseArgs({
  options: { seconds: { type: 'string', default: '300' }, stay: { type: 'boolean' } },
});
const stop = new AbortController();
for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, () => stop.abort());

const fleet = await startConsoleFleet();
const proxy = await startTcpProxy(Number(new URL(fleet.rig.plane.server).port));
try {
  const keys = await populate(fleet, proxy.port);
  const [gateway] = await Promise.all(['run', 'work', 'work'].map((role) => fleet.start(role)));
  const link = `${gateway.url}/#token=${encodeURIComponent(TOKEN)}`;
  console.log(link);
  await proxy.stop();
  const load = keepBusy(fleet, keys, stop.signal);
  if (!values.stay) {
    await delay(Number(values.seconds) * 1000, undefined, { signal: stop.signal });
    await takePicture(link).finally(() => stop.abort());
  }
  await load;
} finally {
  await Promise.all([proxy.stop(), fleet.rig.stop()]);
}
