import fc from 'fast-check';
import { expect, it } from 'vitest';
import { pageOver } from '../../../../worker/gateway/api/paging.ts';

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
