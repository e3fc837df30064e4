import { expect, test } from 'vitest';
import { memberOf, SimpleFleet } from '../../../worker/fleet/members.ts';
import { grantedClusters, runsIn } from '../../../worker/model/grants.ts';
import { ConfigMap, defineController } from '../../../worker/sdk/index.ts';

function member(path: string, grants: string[] = []) {
  const [tenant, name] = path.split('/') as [string, string];
  const cluster = { name: path, client: { identity: path } as any, namespaces: undefined };
  return memberOf(cluster, { ref: { tenant, name }, grants, isHub: name === 'hub' });
}

const hub = member('system/hub');
const east = member('shop/east');
const others = ['system/open', 'shop/open', 'bank/open'].map((path) => member(path, ['sync']));
const fleet = new SimpleFleet(hub, [hub, east, member('shop/picky', ['other']), ...others]);
const sync = (hubOnly: boolean, remote: any = {}) =>
  defineController({ name: 'sync', for: ConfigMap, hubOnly, remote, reconcile() {} });

test.each([
  { cluster: hub, hubOnly: true, namespace: 'shop', granted: 'shop/east shop/open shop/picky' },
  { cluster: hub, hubOnly: true, namespace: 'system', granted: 'system/hub system/open' },
  { cluster: hub, hubOnly: true, namespace: 'default', granted: '' },
  { cluster: hub, hubOnly: true, namespace: undefined, granted: 'system/open' },
  { cluster: hub, hubOnly: false, namespace: 'shop', granted: 'shop/open' },
  { cluster: hub, hubOnly: false, namespace: 'default', granted: '' },
  { cluster: east, hubOnly: false, namespace: undefined, granted: 'shop/open' },
  // A member's namespaces are not tenants, whatever they are called.
  { cluster: east, hubOnly: false, namespace: 'bank', granted: 'shop/open' },
  { cluster: east, hubOnly: true, namespace: 'system', granted: 'shop/open' },
])('a key in $cluster.name, namespace $namespace, hubOnly $hubOnly gets $granted', (row) => {
  const caller = {
    controller: sync(row.hubOnly),
    cluster: row.cluster,
    key: { name: 'x', namespace: row.namespace },
  };
  const granted = grantedClusters(fleet, caller).map(({ ref }) => `${ref.tenant}/${ref.name}`);
  expect(granted.join(' ')).toBe(row.granted);
});

test('a hubOnly controller runs in the hub, or in the one cluster of an installation that has none', () => {
  expect(fleet.members().filter((one) => runsIn(fleet, one, sync(true)))).toEqual([hub]);
  expect(runsIn(new SimpleFleet(east), east, sync(true))).toBe(true);
});

test.each([
  [[ConfigMap], 'remote must be { reads, writes }'],
  [{ write: [ConfigMap] }, 'writes'],
  [{ reads: ['ConfigMap'] }, 'remote.reads[0] is not a kind'],
  [{ timeout: 0 }, 'remote.timeout must be a positive number'],
])('a wrong remote option is refused: %#', (remote, message) => {
  expect(() => sync(true, remote)).toThrow(message);
});
