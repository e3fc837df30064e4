import { expect, test } from 'vitest';
import { AllowList } from '../../../infra/net/allow-list.ts';
import { clusterSecret } from '../../../worker/fleet/cluster-secret.ts';
import { resolveConflicts } from '../../../worker/fleet/conflicts.ts';
import { readSpec } from '../../../worker/fleet/registration.ts';
import { Profiles } from '../../../worker/fleet/profiles.ts';
import { decisionOf, recordOf } from '../../../worker/fleet/records.ts';
import { kubeconfigText } from '../../support/registrations.ts';

const policy = { servers: new AllowList(['127.0.0.1']), profiles: new Profiles() };

async function recordFor(server: string, earlier: any[] = []) {
  const kubeconfig = kubeconfigText({ server }, { token: 'very-private-token' });
  const options = { labels: { env: 'prod' }, namespaces: ['a'], grants: ['sync'], limits: { rate: 5 } };
  const secret: any = clusterSecret({ tenant: 'shop', name: 'east', kubeconfig, ...options });
  secret.metadata.uid = 'uid-1';
  const [resolution] = resolveConflicts([await readSpec('longshore', secret, policy)], new Map(), 1);
  return { key: 'uid-1', listing: decisionOf(resolution!, earlier), proof: { claim: resolution!.claim } };
}

test('a record has the id and the JSON that other versions expect, and reads back in the same order', async () => {
  const text = JSON.stringify(await recordFor('https://127.0.0.1:6443'));
  expect(text).toBe(
    JSON.stringify({
      key: 'uid-1',
      listing: {
        ref: { tenant: 'shop', name: 'east' },
        name: 'shop/east',
        source: 'longshore',
        id: 'shop/east.b106f3ecdb46',
        server: 'https://127.0.0.1:6443',
        address: '3ad046b0ee0468cf8c417e22f55456fc',
        place: '664809957fca0db9b090a805627f7b75',
        isHub: false,
        isFirst: true,
        mode: 'active',
        labels: { env: 'prod' },
        namespaces: ['a'],
        grants: ['sync'],
        limits: { rate: 5 },
      },
      proof: { claim: { address: '3ad046b0ee0468cf8c417e22f55456fc', namespaces: ['a'] } },
    }),
  );
  expect(JSON.stringify(recordOf({ data: { record: text } } as any))).toBe(text);
});

test('a registration keeps an earlier id only at the same address', async () => {
  const earlier = { ...(await recordFor('https://127.0.0.1:6443')).listing, id: 'earlier' };
  expect((await recordFor('https://127.0.0.1:6443', [undefined, earlier])).listing.id).toBe('earlier');
  expect((await recordFor('https://127.0.0.1:6444', [earlier])).listing.id).toMatch(/^shop\/east\./);
});
