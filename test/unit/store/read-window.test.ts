import { setImmediate as nextTurn } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { ReadWindow } from '../../../worker/store/mirror/read-window.ts';

test('reads go out together, unless recent replies of that cluster were large', async () => {
  async function mostAtOnce(window: ReadWindow, reply: () => string[], count = 40) {
    let [now, most] = [0, 0];
    const read = async () => {
      most = Math.max(most, ++now);
      await nextTurn();
      now--;
      return reply();
    };
    await Promise.allSettled(Array.from({ length: count }, () => window.run(read)));
    return most;
  }
  const [window, small, large] = [new ReadWindow(), () => ['{}'], () => ['x'.repeat(100_000)]];
  await mostAtOnce(window, large, 1);
  expect(await mostAtOnce(window, large)).toBe(3);
  expect(await mostAtOnce(window, () => expect.unreachable())).toBe(3);
  expect(await mostAtOnce(new ReadWindow(), small)).toBe(40);
  await mostAtOnce(window, small, 80);
  expect(await mostAtOnce(window, small)).toBe(40);
});
