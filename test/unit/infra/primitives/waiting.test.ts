import { setImmediate as nextTurn } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { Cancellation, WaitGroup } from '../../../../infra/primitives/waiting.ts';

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

test('the standard signal of a cancellation has its first reason, whether it is made before or after', () => {
  const [early, late] = [new Cancellation(), new Cancellation()];
  const signal = early.toAbortSignal();
  expect(signal.aborted).toBe(false);
  for (const reason of ['first', 'second']) for (const each of [early, late]) each.abort(reason);
  expect([signal.reason, late.toAbortSignal().reason]).toEqual(['first', 'first']);
  expect(early.toAbortSignal()).toBe(signal);
});
