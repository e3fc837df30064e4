const MAX_BYTES = 256 * 1024;
const TOO_LARGE = '[too large]';

const sizeOf = (value: unknown): number => Buffer.byteLength(JSON.stringify(value) ?? '');

/**
 * Replaces the largest outputs until all fit in a status. If the API server refused the status, the update's result
 * would be lost, and it would run again and again.
 */
export function fitOutputs(outputs: Record<string, unknown>): Record<string, unknown> | undefined {
  let excess = sizeOf(outputs) - MAX_BYTES;
  const fitted = new Map(Object.entries(outputs));
  const sizes = [...fitted].map(([name, value]) => ({ name, saved: sizeOf(value) - sizeOf(TOO_LARGE) }));
  for (const { name, saved } of sizes.sort((a, b) => b.saved - a.saved)) {
    if (excess <= 0) break;
    fitted.set(name, TOO_LARGE);
    excess -= saved;
  }
  return excess > 0 || fitted.size === 0 ? undefined : Object.fromEntries(fitted);
}
