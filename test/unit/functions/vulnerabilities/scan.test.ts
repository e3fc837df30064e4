import { Readable } from 'node:stream';
import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { retryDelay, timeLeft } from '../../../../functions/vulnerabilities/freshness.ts';
import { readSettings } from '../../../../functions/vulnerabilities/settings.ts';
import { slotsFor } from '../../../../functions/vulnerabilities/slots.ts';
import { splitJson } from '../../../../functions/vulnerabilities/split-json.ts';
import { targetsOf } from '../../../../functions/vulnerabilities/targets.ts';

const digestOf = (letter: string) => `sha256:${letter.repeat(64)}`;
const [A, B] = [digestOf('a'), digestOf('b')];

describe('what to scan', () => {
  const template = { containers: [{ name: 'app', image: 'app:2' }] };
  const pod = (image: string, imageID: string, phase = 'Running'): any => ({
    spec: { containers: [{ name: 'app', image }] },
    status: { phase, containerStatuses: [{ name: 'app', imageID }] },
  });
  const targets = (...pods: any[]) => targetsOf(template, pods, async () => undefined);
  const chosen = async (...pods: any[]) =>
    (await targets(...pods)).map(({ image, running }) => [image, running?.digest]);

  it('takes each image and digest that runs, the declared image first', async () => {
    const both = [
      ['app:2', A],
      ['app:2', B],
    ];
    expect(await chosen(pod('app:2', B), pod('app:2', A), pod('app:2', B), pod('app:2', ''))).toEqual(both);
    expect(await chosen(pod('app:1', A), pod('app:2', ''))).toEqual([
      ['app:2', undefined],
      ['app:1', A],
    ]);
    expect(await chosen(pod('mirror/app:2', A))).toEqual([['mirror/app:2', A]]);
  });

  it('takes from Pods that have ended only the last digest of the declared image', async () => {
    expect(await chosen(pod('app:2', A, 'Succeeded'), pod('app:2', B, 'Succeeded'))).toEqual([['app:2', B]]);
    expect(await chosen(pod('app:1', A, 'Succeeded'))).toEqual([['app:2', undefined]]);
  });

  it('leaves a digest with the report that it has', async () => {
    const annotations = { 'longshore.dev/image': 'app:2', 'longshore.dev/digests': B };
    const report: any = { metadata: { annotations, labels: { 'starboard.container.name': 'app' } } };
    expect(slotsFor(await targets(pod('app:2', A), pod('app:2', B)), [report])).toMatchObject([
      { number: 1, report, target: { running: { digest: B } } },
      { number: 2, report: undefined, target: { running: { digest: A } } },
    ]);
  });
});

it('lets a report stand by its age and database', () => {
  const report: any = {
    metadata: { annotations: { 'longshore.dev/database': '2' } },
    report: { updateTimestamp: new Date(1e6).toISOString() },
  };
  const left = ['1', '2', undefined, '3'].map((database) => timeLeft(report, database, 100, 1e6 + 40));
  expect(left).toEqual([160, 60, 60, 0]);
  expect([timeLeft(report, '2', 100, 1e6 + 101), timeLeft(report, '2', 100, 0)]).toEqual([0, 0]);
  const delays = [0, 400_000, 1e9].map((now) => retryDelay(new Date(0).toISOString(), 30_000, now));
  expect(delays).toEqual([30_000, 100_000, 600_000]);
});

it('parses any JSON in pieces, wherever its chunks end', async () => {
  const property = fc.asyncProperty(
    fc.array(fc.jsonValue()),
    fc.integer({ min: 1, max: 9 }),
    async (values, size) => {
      const text = JSON.stringify({ items: values.map((value) => ({ value, text: '\\"}]' })) });
      const chunks = Readable.from(text.match(new RegExp(`.{1,${size}}`, 'gs'))!);
      const { outline, pieces } = await splitJson(chunks, 3, (piece) => piece);
      expect((outline as any).items.map((position: number) => pieces[position])).toEqual(
        JSON.parse(text).items,
      );
    },
  );
  await fc.assert(property, { seed: 7 });
  await expect(splitJson(Readable.from(['{"items":[{"a":']), 3, String)).rejects.toThrow(SyntaxError);
});

it("prefers its own settings to the operators', and names a wrong one without its password", () => {
  const env = { OPERATOR_SCANNER_REPORT_TTL: '2h', OPERATOR_VULNERABILITY_SCANNER_ENABLED: 'false' };
  expect(readSettings(env)).toMatchObject({ ttl: 7_200_000, scanners: [], concurrency: 10 });
  expect(readSettings({ ...env, LONGSHORE_VULNERABILITIES_REPORT_TTL: '1h' }).ttl).toBe(3_600_000);
  for (const name of ['LONGSHORE_TRIVY_SERVER', 'LONGSHORE_VULNERABILITIES_HTTP_REGISTRIES']) {
    expect(() => readSettings({ [name]: 'https://me:hunter2@example.com' })).toThrow(
      new RegExp(`^${name} (?!.*hunter2)`),
    );
  }
  expect(() => readSettings({ LONGSHORE_VULNERABILITIES_MAX_REPORT_BYTES: '2000000' })).toThrow(
    'must be from',
  );
});
