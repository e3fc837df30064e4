import { setImmediate as nextTurn } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { inReadWindow } from '../../../worker/store/mirror/read-window.ts';

test('reads go out together, unless recent replies of that cluster were large', async () => {
  async function mostAtOnce(shard: any, reply: () => string[], count = 40) {
    let [now, most] = [0, 0];
    const read = async () => {
      most = Math.max(most, ++now);
      await nextTurn();
      now--;
      return reply();
    };
    await Promise.allSettled(Array.from({ length: count }, () => inReadWindow(shard, read)));
    return most;
  }
  const [shard, small, large] = [{}, () => ['{}'], () => ['x'.repeat(100_000)]];
  await mostAtOnce(shard, large, 1);
  expect(await mostAtOnce(shard, large)).toBe(3);
  expect(await mostAtOnce(shard, () => expect.unreachable())).toBe(3);
  expect(await mostAtOnce({}, small)).toBe(40);
  await mostAtOnce(shard, small, 80);
  expect(await mostAtOnce(shard, small)).toBe(40);
});
