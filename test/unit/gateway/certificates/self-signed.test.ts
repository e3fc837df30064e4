import { afterEach, expect, test, vi } from 'vitest';
import { pairProblem } from '../../../../worker/sdk/certificates.ts';
import { advance, dueAt, startOver } from '../../../../worker/gateway/certificates/self-signed.ts';

const HOUR = 3_600_000;

afterEach(() => vi.useRealTimers());

test('a rotation takes its steps on schedule, and waits for as long as the bundle is not published', async () => {
  const start = Date.UTC(2030, 0);
  vi.setSystemTime(start);
  const policy = { host: 'hooks.ops.svc', validity: 8760 * HOUR };
  let rotation = await startOver(policy, [], { cert: '', key: '' });
  const first = rotation.current;
  const stepAt = async (hours: number, isPublished = true) => {
    vi.setSystemTime(start + hours * HOUR);
    rotation = (await advance(rotation, policy, isPublished))?.rotation ?? rotation;
    expect(pairProblem(rotation.current, { hosts: [policy.host], trusted: rotation.bundle })).toBeUndefined();
    return `${rotation.current === first ? 'old' : 'new'} ${rotation.bundle.length}`;
  };
  expect(dueAt(rotation, policy)).toBe(start + 4380 * HOUR);
  expect(await stepAt(4379)).toBe('old 1');
  expect(await stepAt(4380)).toBe('old 2');
  expect([await stepAt(4381, false), await stepAt(5000, false)]).toEqual(['old 2', 'old 2']);
  expect([await stepAt(5000), await stepAt(5000.9), await stepAt(5001)]).toEqual(['old 2', 'old 2', 'new 2']);
  expect([await stepAt(5001), await stepAt(5002.9), await stepAt(5003)]).toEqual(['new 2', 'new 2', 'new 1']);
  vi.setSystemTime(start + 8761 * HOUR);
  expect(pairProblem(first)).toMatch('expired');
});
