import { expect, test } from 'vitest';
import { Intake } from '../../../worker/watcher/intake.ts';

function watcherOfTwo() {
  const neighbours = { calm: [] };
  return { flood: new Intake(neighbours), calm: new Intake(neighbours) };
}

async function slicesOf(intake: Intake, count: number, signal = new AbortController().signal) {
  const slices: number[][] = [];
  await intake.take([...Array(count).keys()], signal, async (slice) => void slices.push(slice));
  return slices;
}

test('a flood goes in whole batches while no other cluster has changes', async () => {
  const { flood } = watcherOfTwo();
  await slicesOf(flood, 1);
  expect(await slicesOf(flood, 900)).toHaveLength(1);
});

test('beside another cluster’s change, a flood goes in slices, in order, and the other does not', async () => {
  const { flood, calm } = watcherOfTwo();
  await slicesOf(calm, 1);
  await slicesOf(flood, 1);
  const slices = await slicesOf(flood, 900);
  expect(slices).toHaveLength(45);
  expect(slices.flat()).toEqual([...Array(900).keys()]);
  expect(await slicesOf(calm, 100)).toHaveLength(1);
});

test('a stream that is stopped between slices ends with the reason', async () => {
  const { flood, calm } = watcherOfTwo();
  await slicesOf(calm, 1);
  await expect(slicesOf(flood, 900, AbortSignal.abort(new Error('stopped')))).rejects.toThrow('stopped');
});
