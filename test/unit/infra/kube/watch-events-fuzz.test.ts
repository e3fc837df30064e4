import fc from 'fast-check';
import { expect, test } from 'vitest';
import { isApiError } from '../../../../infra/kube/errors.ts';
import type { WatchEvent } from '../../../../infra/kube/types.ts';
import { decodeWatch } from '../../../../infra/kube/watch-events.ts';
import { ConnectionError } from '../../../../infra/net/errors.ts';
import { encodeJson } from '../../../../infra/primitives/json.ts';

/** FUZZ_SECONDS searches for that long from a random seed. */
const seconds = Number(process.env.FUZZ_SECONDS);
const RUNS = seconds
  ? { numRuns: Infinity, interruptAfterTimeLimit: seconds * 1000 }
  : { seed: 1, numRuns: 150 };

const type = { group: '', version: 'v1', kind: 'ConfigMap', plural: 'configmaps', namespaced: true };
const text = fc.string({ unit: 'binary' });
const eventType = fc.constantFrom('ADDED', 'MODIFIED', 'DELETED', 'BOOKMARK');
const event = fc.record({
  type: eventType,
  object: fc.record({
    apiVersion: fc.constant('v1'),
    kind: fc.constant('ConfigMap'),
    metadata: fc.record({ name: fc.constant('a'), resourceVersion: fc.nat().map(String) }),
    data: fc.tuple(text, fc.jsonValue({ maxDepth: 2 }), fc.bigInt(-(2n ** 63n), 2n ** 63n - 1n)),
  }),
});
const chunkSizes = fc.array(fc.integer({ min: 1, max: 300 }), { minLength: 1 });

async function decode(bytes: Buffer, sizes = [bytes.length]) {
  const events: WatchEvent[] = [];
  let [at, reads] = [0, 0];
  const read = async () =>
    at < bytes.length ? bytes.subarray(at, (at += sizes[reads++ % sizes.length]!)) : undefined;
  try {
    for await (const batch of decodeWatch(read, type)) events.push(...batch);
  } catch (error) {
    return { events, error };
  }
  return { events };
}

test('the events are the same for any chunking and any line ending', async () => {
  const lines = fc.array(fc.tuple(event, fc.constantFrom('\n', '\r\n', '\n\n', ' \r\n\r\n')), {
    maxLength: 6,
  });
  const property = fc.asyncProperty(lines, chunkSizes, async (given, sizes) => {
    const bytes = Buffer.from(given.map(([each, ending]) => encodeJson(each) + ending).join(''));
    const { events, error } = await decode(bytes, sizes);
    expect([encodeJson(events), error]).toEqual([encodeJson(given.map(([each]) => each)), undefined]);
  });
  await fc.assert(property, RUNS);
});

test('garbage gives only usable events and known errors, whatever the chunking', async () => {
  const line = (value: unknown) => Buffer.from(`${encodeJson(value)}\n`);
  const any = fc.jsonValue({ maxDepth: 1 });
  const some = (fields: object) => fc.oneof(fc.record(fields, { requiredKeys: [] }), fc.record(fields), any);
  const misshapen = some({
    type: fc.oneof(eventType, fc.constant('ERROR'), any),
    object: some({
      metadata: some({ name: fc.oneof(text, any), resourceVersion: fc.oneof(text, any) }),
      code: any,
      message: any,
      details: some({ retryAfterSeconds: any }),
    }),
  });
  const damaged = fc.tuple(event.map(line), fc.nat(), fc.nat(3), fc.uint8Array({ maxLength: 3 }));
  const piece = fc.oneof(
    event.map(line),
    misshapen.map(line),
    fc.uint8Array(),
    damaged.map(([bytes, at, cut, put]) =>
      Buffer.concat([bytes.subarray(0, at % bytes.length), put, bytes.subarray((at % bytes.length) + cut)]),
    ),
  );
  const property = fc.asyncProperty(fc.array(piece, { maxLength: 3 }), chunkSizes, async (pieces, sizes) => {
    const bytes = Buffer.concat(pieces);
    const { events, error } = await decode(bytes, sizes);
    const whole = await decode(bytes);
    expect([encodeJson(events), String(error)]).toEqual([encodeJson(whole.events), String(whole.error)]);
    if (error) expect(error instanceof ConnectionError || isApiError(error)).toBe(true);
    for (const { type, object } of events) {
      // A watch from an empty version would start anew, and miss the deletions in between.
      expect(object.metadata.resourceVersion).toMatch(/./s);
      if (type !== 'BOOKMARK') expect(object.metadata.name).toMatch(/./s);
    }
  });
  await fc.assert(property, RUNS);
});
