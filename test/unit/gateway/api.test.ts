import fc from 'fast-check';
import { afterEach, describe, expect, it, vi } from 'vitest';
import { clusterName } from '../../../worker/cli/api-client.ts';
import { Answers } from '../../../worker/gateway/api/answers.ts';
import { hasBoardSession, passFor } from '../../../worker/gateway/api/board-session.ts';
import { pageOver } from '../../../worker/gateway/api/lanes.ts';
import { RateLimiter } from '../../../worker/gateway/api/rate-limiter.ts';
import { API, API_CLIENT } from '../../../worker/manager/settings/api.ts';
import { readSettings } from '../../../worker/manager/settings/settings.ts';
import { harmless, renderJson, renderTable } from '../../../worker/tools/output.ts';

afterEach(() => void vi.useRealTimers());

describe('caches and limits', () => {
  it('shares an answer until its lifetime ends, and keeps no failure', async () => {
    const answers = new Answers<number>(10);
    let asked = 0;
    const get = () =>
      answers.get(
        'key',
        () => 200,
        async () => (++asked === 1 ? Promise.reject(new Error('down')) : asked),
      );
    await expect(get()).rejects.toThrow('down');
    expect([...(await Promise.all([get(), get()])), await get()]).toEqual([2, 2, 2]);
    await expect.poll(get).toBe(3);
  });

  it("refills each key's rate limit with time, apart from the others", () => {
    vi.useFakeTimers();
    const limiter = new RateLimiter({ burst: 2, rate: 1 });
    expect(['a', 'a', 'a', 'b'].map((who) => limiter.tryTake(who))).toEqual([true, true, false, true]);
    vi.advanceTimersByTime(1100);
    expect([limiter.tryTake('a'), limiter.tryTake('a')]).toEqual([true, false]);
  });
});

it("honours the board's cookie until it expires, and only under the token that signed it", () => {
  const holding = (pass: string): any => ({ headers: { cookie: `a=b; longshore-queues=${pass}` } });
  const later = Date.now() + 60_000;
  expect(hasBoardSession(holding(passFor('token', later)), 'token')).toBe(true);
  expect(hasBoardSession(holding(passFor('token', later)), 'another')).toBe(false);
  expect(hasBoardSession(holding(passFor('', later)), undefined)).toBe(false);
  expect(hasBoardSession(holding(passFor('token', Date.now() - 1)), 'token')).toBe(false);
  expect(hasBoardSession(holding(passFor('token', 5).replace('5.', `${later}.`)), 'token')).toBe(false);
});

it('pages over lanes without losing or repeating an item', async () => {
  const sizes = fc.array(fc.nat(7), { maxLength: 6 });
  const property = fc.asyncProperty(sizes, fc.integer({ min: 1, max: 9 }), async (counts, limit) => {
    const lanes: any[] = counts.map((size, i) => ({
      member: { ref: { tenant: 't', name: `a/é ${i}` } },
      controller: 'c',
      size,
    }));
    const seen: string[] = [];
    let cursor: string | undefined;
    do {
      const page = await pageOver(lanes.toReversed(), { limit, cursor }, async ({ size }: any, request) => {
        const from = Number.parseInt(request.cursor ?? '0');
        const to = Math.min(size, from + request.limit);
        const items = Array.from({ length: to - from }, (_, i) => ({ place: from + i }));
        return { items, total: size, next: to < size ? `${to}-` : undefined };
      });
      expect(page.items.length).toBeLessThanOrEqual(limit);
      seen.push(...page.items.map(({ member, place }) => `${member.ref.name}:${place}`));
      cursor = page.next ?? undefined;
    } while (cursor);
    expect(seen).toEqual(
      counts.flatMap((size, i) => Array.from({ length: size }, (_, place) => `a/é ${i}:${place}`)),
    );
  });
  await fc.assert(property, { seed: 6 });
});

describe('the command line', () => {
  const hostile = 'a\u001b[2J\u009b31m\u202e\u007f\r\nb';

  it('prints nothing that a terminal would act on', () => {
    expect(harmless(hostile)).toBe('a\\u001b[2J\\u009b31m\\u202e\\u007f b');
    expect(
      renderTable([
        ['NAME', 'N'],
        ['x\ny', null],
      ]),
    ).toBe('NAME   N\nx y    -\n');
    expect(renderJson({ hostile })).toMatch(/^[ -~\n]+$/);
    expect(JSON.parse(renderJson({ hostile }))).toEqual({ hostile });
  });

  it.each([
    ['east', undefined, undefined, 'east'],
    ['shop/east', undefined, 'shop', 'east'],
    ['shop/east', 'shop', 'shop', 'east'],
    ['default/api:6443/admin', 'system', 'system', 'default/api:6443/admin'],
    ['arn:aws:eks:eu:1:cluster/prod', undefined, undefined, 'arn:aws:eks:eu:1:cluster/prod'],
  ])('reads the cluster %s with the tenant %s', (operand, given, tenant, cluster) => {
    expect(clusterName(operand, given)).toEqual({ tenant, cluster });
  });

  it('refuses a weak token or an odd server without repeating a secret', () => {
    const token = (text: string) => () => readSettings(API, {}, { LONGSHORE_API_TOKEN: text }).apiToken;
    expect(token('hunter2')).toThrow(
      /^LONGSHORE_API_TOKEN must be at least 16 characters\. Make one with: [\w -]+$/,
    );
    expect(token('two words that are long enough')).toThrow(/one word/);
    expect(token('\uFEFF0123456789abcdef\r\n')()).toBe('0123456789abcdef');
    expect(() => readSettings(API_CLIENT, { server: 'https://me:secret@host' }, {})).toThrow(
      '"https://***@host"',
    );
    expect(readSettings(API_CLIENT, { server: 'https://host/under/' }, {}).server).toBe('https://host/under');
  });
});
