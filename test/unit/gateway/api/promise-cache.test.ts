import { expect, it } from 'vitest';
import { PromiseCache } from '../../../../worker/gateway/api/promise-cache.ts';

it('shares a read until its result expires, and keeps no failure', async () => {
  const cache = new PromiseCache<number>(10, () => 200);
  let reads = 0;
  const get = () => cache.get('key', async () => (++reads === 1 ? Promise.reject(new Error('down')) : reads));
  await expect(get()).rejects.toThrow('down');
  expect([...(await Promise.all([get(), get()])), await get()]).toEqual([2, 2, 2]);
  await expect.poll(get).toBe(3);
});
