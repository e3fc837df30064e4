// What the API's suites share. `startWorld` fills the variables.
import { expect } from 'vitest';
import { ALL_VERBS, allowing, type ApiFleet, startApiFleet } from '../../../support/api-fleet.ts';
import { ADMIN_TOKEN, type ApiProbe } from '../../../support/api.ts';
import { notesIn } from '../../../support/notes.ts';
import { until } from '../../../support/until.ts';

export type Call = ReturnType<ApiProbe['as']>;

export const EAST = '/clusters/shop/east';
export const HOSTILE = '<b>bad</b> \u001b[2J';

export let fleet: ApiFleet;
export let api: ApiProbe;
export let root: Call;
export let shop: Call;
/** Lost its role before the first test, so that the wait for the cache passes meanwhile. */
export let leaver: Call;
export let shopToken: string;
export let notes: ReturnType<typeof notesIn>;

export const body = async (reply: ReturnType<Call>) => (await reply).body;
export const audit = () => fleet.app.logs.filter((line) => line.audit);
export const runsOf = async (name: string) =>
  (await body(shop(`GET ${EAST}/key?controller=note&namespace=shop-work&name=${name}`))).runs;
export const get = (url: string, token?: string, headers = {}) =>
  fetch(url, { headers: token ? { authorization: `Bearer ${token}` } : headers });

export async function startWorld() {
  fleet = await startApiFleet();
  api = fleet.api;
  shopToken = await fleet.account('shop/owner', allowing(ALL_VERBS));
  [root, shop] = [api.as(ADMIN_TOKEN), api.as(shopToken)];
  leaver = api.as(await fleet.account('shop/leaver', allowing(['get'])));
  await until(async () => expect((await leaver(`GET ${EAST}`)).status).toBe(200));
  await fleet.rig.admin.delete(
    { apiVersion: 'rbac.authorization.k8s.io/v1', kind: 'RoleBinding' },
    'shop/leaver',
  );
  notes = notesIn(fleet.rig.admin, 'shop-work');
  await notesIn(fleet.rig.admin, 'bank-work').write('vault', 'a secret of the bank', { mishap: 'invalid' });
  for (const name of ['a', 'b', 'c']) await notes.write(name, HOSTILE, { mishap: 'invalid' });
  await notes.write('fine', 'one');
  await until(async () => expect(await notes.copyOf('fine')).toBe('one'));
  await until(async () => expect((await body(root('GET /summary'))).counts.failing).toBe(4));
}
