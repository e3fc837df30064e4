import { expect } from 'vitest';

/** Waits for a rerun that writes nothing. Kubernetes' own controllers may still give an earlier one cause to. */
export async function expectSilence({
  writes,
  rerun,
}: {
  writes(): Promise<string[]>;
  rerun(): Promise<void>;
}) {
  async function writesOfRerun() {
    const { length } = await writes();
    await rerun();
    return (await writes()).slice(length);
  }
  await expect.poll(writesOfRerun).toEqual([]);
}
