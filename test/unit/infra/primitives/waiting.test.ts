import { setImmediate as nextTurn } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { WaitGroup } from '../../../../infra/primitives/waiting.ts';

test('a wait group outlasts failed work, and work that is added while it waits', async () => {
  const group = new WaitGroup();
  let isDone = false;
  const first = group.add(
    nextTurn().then(() => {
      void group.add(nextTurn().then(() => (isDone = true)));
      throw new Error('failed');
    }),
  );
  expect(group.isIdle).toBe(false);
  await group.wait();
  expect([isDone, group.isIdle]).toEqual([true, true]);
  await expect(first).rejects.toThrow('failed');
});
