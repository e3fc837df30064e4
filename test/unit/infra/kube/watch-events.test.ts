import { expect, test } from 'vitest';
import type { WatchEvent } from '../../../../infra/kube/types.ts';
import { decodeWatch, MAX_LINE_BYTES } from '../../../../infra/kube/watch-events.ts';

const type = { group: '', version: 'v1', kind: 'ConfigMap', plural: 'configmaps', namespaced: true };

function event(text: string) {
  const metadata = { name: 'a', resourceVersion: '1' };
  return { type: 'ADDED', object: { apiVersion: 'v1', kind: 'ConfigMap', metadata, data: { text } } };
}

function lines(...events: object[]): Buffer {
  return Buffer.from(events.map((each) => `${JSON.stringify(each)}\n`).join(''));
}

async function decode(...chunks: Buffer[]) {
  const batches: WatchEvent[][] = [];
  let error: Error | undefined;
  try {
    for await (const batch of decodeWatch(async () => chunks.shift(), type)) batches.push(batch);
  } catch (thrown) {
    error = thrown as Error;
  }
  return { events: batches.flat(), sizes: batches.map(({ length }) => length), error };
}

test('a batch ends at 200 events, or once it passes 1 MiB', async () => {
  const many = (count: number, text: string) => lines(...Array.from({ length: count }, () => event(text)));
  expect((await decode(many(450, 'x'))).sizes).toEqual([200, 200, 50]);
  expect((await decode(many(5, 'x'.repeat(600_000)))).sizes).toEqual([2, 2, 1]);
});

test.each<[string, Buffer, object]>([
  [
    'a cut line',
    lines(event('b')).subarray(0, -1),
    { message: expect.stringContaining('middle of an event') },
  ],
  ['a line that is not JSON', Buffer.from('<html>\n'), { message: expect.stringContaining('not an event') }],
  [
    'an empty resourceVersion',
    lines({ type: 'BOOKMARK', object: { metadata: { resourceVersion: '' } } }),
    { message: expect.stringContaining('not an event') },
  ],
  [
    'an object without a name',
    lines({ type: 'ADDED', object: { metadata: { name: {}, resourceVersion: '2' } } }),
    { message: expect.stringContaining('not an event') },
  ],
  ['an endless line', Buffer.alloc(MAX_LINE_BYTES + 1, 'x'), { message: expect.stringContaining('16 MiB') }],
  ['an ERROR event', lines({ type: 'ERROR', object: { code: 410, reason: 'Expired' } }), { status: 410 }],
])('%s is thrown after the events before it', async (_name, tail, expected) => {
  const { events, error } = await decode(Buffer.concat([lines(event('a')), tail]));
  expect(events).toEqual([event('a')]);
  expect(error).toMatchObject(expected);
});
