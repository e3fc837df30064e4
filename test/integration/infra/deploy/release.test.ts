// What the GitHub workflow does for a tag, as far as that can be run without GitHub.
import { execFile } from 'node:child_process';
import { cpSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { expect, it, onTestFinished } from 'vitest';
import { parse } from 'yaml';
import { findPrograms } from '../../../../infra/sandbox/programs.ts';
import manifest from '../../../../package.json' with { type: 'json' };
import { CHART, helm, objectsIn, podOf } from '../../../support/chart.ts';

const ROOT = fileURLToPath(new URL('../../../..', import.meta.url));
const { version } = manifest;
const { permissions, jobs } = parse(readFileSync(join(ROOT, '.github/workflows/ci.yml'), 'utf8'));

/** Runs the script in a copy of what it reads. `edit` changes the text of package.json and Chart.yaml. */
async function prepare(tag: string, repository: string, edit = (text: string) => text) {
  const cwd = mkdtempSync(join(tmpdir(), 'release-'));
  onTestFinished(() => rmSync(cwd, { recursive: true }));
  cpSync(CHART, join(cwd, 'infra/deploy/chart'), { recursive: true });
  for (const file of ['package.json', 'infra/deploy/chart/Chart.yaml'])
    writeFileSync(join(cwd, file), edit(readFileSync(join(ROOT, file), 'utf8')));
  const env = { PATH: dirname((await findPrograms(['helm'])).helm), HOME: cwd };
  const script = ['--import', join(ROOT, 'node_modules/tsx/dist/loader.mjs'), join(ROOT, '.ci/release.ts')];
  const { stdout } = await promisify(execFile)(process.execPath, [...script, tag, repository, 'release'], {
    cwd,
    env,
  });
  return {
    cwd,
    outputs: Object.fromEntries(
      stdout
        .trim()
        .split('\n')
        .map((line) => line.split('=')),
    ),
  };
}

it('packages a chart whose images are the ones to push', async () => {
  const { cwd, outputs } = await prepare(`v${version}`, 'Acme-Corp/Longshore');
  expect(outputs).toEqual({
    image: `ghcr.io/acme-corp/longshore:${version}`,
    'tools-image': `ghcr.io/acme-corp/longshore:${version}-tools`,
    charts: 'oci://ghcr.io/acme-corp/longshore/charts',
    prerelease: String(version.includes('-')),
  });
  expect(Object.keys(jobs.package.outputs)).toEqual(Object.keys(outputs));

  const chart = join(cwd, `release/chart/longshore-${version}.tgz`);
  const values = { functions: ['rbac', 'vulnerabilities'], crds: { install: false } };
  const images = objectsIn(await helm(['template', 'longshore', chart, '--values', '-'], values))
    .flatMap((object) => podOf(object)?.spec.containers ?? [])
    .flatMap(({ name, image }) => (name === 'redis' ? [] : image));
  expect(new Set(images)).toEqual(new Set([outputs.image, outputs['tools-image']]));
  expect(readFileSync(join(cwd, 'release/notes.md'), 'utf8')).toContain(
    `${outputs.charts}/longshore --version ${version}`,
  );
});

it('marks a prerelease', async () => {
  const { outputs } = await prepare('v9.0.0-rc.1', 'a/b', (text) => text.replaceAll(version, '9.0.0-rc.1'));
  expect(outputs).toMatchObject({ image: 'ghcr.io/a/b:9.0.0-rc.1', prerelease: 'true' });
});

it.each([
  [
    'v9.0.0',
    'a/b',
    /differs from version in package.json .*, version in Chart.yaml .*, appVersion in Chart.yaml /,
  ],
  [`v${version}+build`, 'a/b', /is not like v1.2.3/],
  [`v${version}`, 'a/.b', /an image cannot have the name a\/\.b/],
])('refuses the tag %s of %s', async (tag, repository, message) => {
  await expect(prepare(tag, repository)).rejects.toThrow(message);
});

it('lets a job write only after every check, and gives it no checkout', () => {
  const before = (name: string): string[] =>
    (jobs[name].needs ?? []).flatMap((each: string) => [each, ...before(each)]);
  const writers = Object.keys(jobs).filter((name) => jobs[name].permissions);
  expect([permissions, ...writers.map((name) => jobs[name].permissions)]).toEqual([
    { contents: 'read' },
    { packages: 'write' },
    { contents: 'write' },
  ]);
  for (const name of writers) {
    expect(before(name)).toEqual(
      expect.arrayContaining(Object.keys(jobs).filter((each) => !writers.includes(each))),
    );
    // A condition such as `always()` would run it after a failure.
    expect(jobs[name].if).toBeUndefined();
    expect(JSON.stringify(jobs[name].steps)).not.toContain('checkout');
  }
});
