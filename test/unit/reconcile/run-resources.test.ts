import { randomBytes } from 'node:crypto';
import { expect, test } from 'vitest';
import { localLeaseStore, RunResources } from '../../../worker/reconcile/run-resources.ts';
import { capturedLog } from '../../support/captured-log.ts';

test('a run keeps no result that is too large, thrown or cut short, and refuses wrong options', async () => {
  const [logs, abort] = [[] as any[], new AbortController()];
  const run = new RunResources({
    leaseStore: localLeaseStore(),
    controller: { name: 'c', maxSharedBytes: 2000 } as any,
    log: capturedLog(logs),
    signal: abort.signal,
    waits: new Set(),
  }).methods();
  const share = (name: string, compute: () => unknown, options = {}) =>
    run.share({ name, ttl: 60_000, ...options }, compute);

  const [noise, dull] = [randomBytes(4000).toString('hex'), 'x'.repeat(100_000)];
  expect([await share('noise', () => noise), await share('dull', () => dull)]).toEqual([noise, dull]);
  expect(logs.map(({ msg }) => msg)).toEqual([expect.stringContaining('too large to share')]);
  expect(await share('date', () => new Date(0))).toBe('1970-01-01T00:00:00.000Z');
  await expect(share('thrown', () => Promise.reject(new Error('no')))).rejects.toThrow('no');
  await expect(share('', () => 1)).rejects.toThrow('needs a name');
  await expect(share('x', () => 1, { ttl: Number.NaN })).rejects.toThrow('must be milliseconds');
  await expect(run.lease({ name: 'x', limit: 0 }, () => 1)).rejects.toThrow('positive whole number');
  await expect(run.lease([{ name: 'x' }, { name: 'x' }], () => 1)).rejects.toThrow('a name of its own');
  await expect(share('cut', () => (abort.abort(new Error('lost')), 'failed'))).rejects.toThrow('lost');
  const kept = await Promise.all(['noise', 'dull', 'thrown', 'cut'].map((name) => run.shared(name)));
  expect(kept).toEqual([undefined, dull, undefined, undefined]);
});
