import { readFileSync } from 'node:fs';
import { beforeAll, expect, it } from 'vitest';
import { canonicalId } from '../../../functions/config-audit/ids.ts';
import { BUILT_IN_CHECKS, evaluate } from '../../../functions/config-audit/library.ts';
import { CASES } from './trivy-cases.ts';
import { trivyChecks, trivyConfig } from '../../support/trivy-config.ts';

const IDS = BUILT_IN_CHECKS.map(({ id }) => id);
const idsIn = (names = '') => (names.match(/\S+/g) ?? []).map((name) => name.replace(/^\d/, 'KSV$&'));
const page = readFileSync(new URL('../../../docs/functions/config-audit.md', import.meta.url), 'utf8');
const section = (title: string) => page.split(`\n## ${title}\n`)[1]!.split('\n## ')[0]!;
const firstCells = (title: string) =>
  section(title)
    .match(/^\|[^|]*/gm)!
    .join();

/** Once a batch has a LimitRange or a ResourceQuota, Trivy fails objects of other kinds for not being one. */
const MISAPPLIED = ['KSV039', 'KSV040'];

let verdicts: { ran: string[]; ours: string[]; trivys: Map<string, string>; misapplied: string[] }[];

beforeAll(async () => {
  const objects = CASES.map(({ object }) => object);
  // The checks for registries are deprecated there, and one check runs only on GKE.
  const { failures } = await trivyConfig(objects, [
    '--include-deprecated-checks',
    '--k8s-version=1.34.0-gke.1',
  ]);
  verdicts = objects.map((object, index) => {
    const outcomes = evaluate(JSON.parse(JSON.stringify(object)), BUILT_IN_CHECKS);
    expect(outcomes.filter(({ isBroken }) => isBroken)).toEqual([]);
    const trivys = [...failures[index]!].map(([id, severity]) => [canonicalId(id), severity] as const);
    const ran = outcomes.map(({ check }) => check.id);
    const misapplied = trivys.map(([id]) => id).filter((id) => MISAPPLIED.includes(id) && !ran.includes(id));
    return {
      ran,
      misapplied,
      ours: outcomes.filter(({ messages }) => messages.length > 0).map(({ check }) => check.id),
      trivys: new Map(trivys.filter(([id]) => IDS.includes(id) && !misapplied.includes(id))),
    };
  });
});

it.each(CASES.map((one, index) => ({ ...one, index })))('$name', ({ index, ...expected }) => {
  const { ours, trivys } = verdicts[index]!;
  expect({
    both: ours.filter((id) => trivys.has(id)),
    ours: ours.filter((id) => !trivys.has(id)),
    trivys: [...trivys.keys()].filter((id) => !ours.includes(id)).sort(),
  }).toEqual({
    both: expect.arrayContaining(idsIn(expected.both)),
    ours: idsIn(expected.ours),
    trivys: idsIn(expected.trivys),
  });
});

it('has every check pass in both and fail in both, at the same severity', () => {
  for (const { id, severity } of BUILT_IN_CHECKS) {
    const ran = verdicts.filter((verdict) => verdict.ran.includes(id));
    expect(
      ran.some(({ ours, trivys }) => !ours.includes(id) && !trivys.has(id)),
      `${id} passes`,
    ).toBe(true);
    expect(ran.find(({ ours, trivys }) => ours.includes(id) && trivys.has(id))?.trivys.get(id), id).toBe(
      severity,
    );
  }
});

it('differs in keeping the checks for limits and quotas to their kinds', () => {
  expect(new Set(verdicts.flatMap(({ misapplied }) => misapplied))).toEqual(new Set(MISAPPLIED));
});

it("makes each of Trivy's checks, or lists it with the reason", async () => {
  const ranges = [...firstCells('Checks that are not made').matchAll(/(K[SC]V)(\d+)(?:–K[SC]V(\d+))?/g)];
  const listed = ranges.flatMap(([, family, first, last = first]) =>
    Array.from({ length: +last - +first + 1 }, (_, step) => canonicalId(family + (+first + step))),
  );
  expect([...IDS, ...listed].sort()).toEqual((await trivyChecks()).map(canonicalId).sort());
});

it('documents every check, and exactly the differences that are asserted', () => {
  const listed = [...section('Checks').matchAll(/^\| (K[SC]V\d+) +\| (\w+) +\| (.*?) +\|/gm)].map((row) =>
    row.slice(1),
  );
  expect(listed.sort()).toEqual(BUILT_IN_CHECKS.map(({ id, severity, title }) => [id, severity, title]));

  const differing = CASES.flatMap(({ ours, trivys }) => [...idsIn(ours), ...idsIn(trivys)]);
  expect(new Set(firstCells('Differences from Trivy').match(/K[SC]V\d+/g))).toEqual(
    new Set([...differing, ...MISAPPLIED]),
  );
});
