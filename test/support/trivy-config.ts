import { execFile } from 'node:child_process';
import { mkdir, mkdtemp, readFile, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { findPrograms } from '../../infra/sandbox/programs.ts';

const OFFLINE = ['--skip-check-update', '--skip-version-check', '--disable-telemetry'];

/**
 * The IDs of Trivy's checks for Kubernetes objects. No command lists them all, since a scan leaves out those for other
 * kinds, so they are read from the Rego that the binary embeds.
 */
export async function trivyChecks(): Promise<string[]> {
  const binary = await readFile((await findPrograms(['trivy'])).trivy);
  const ids: string[] = [];
  for (let at = 0; (at = binary.indexOf('# METADATA', at + 1)) >= 0;) {
    const [header] = binary.toString('utf8', at, at + 16_384).split(/^package /m);
    const id = /^# +id: "?([\w-]+)/m.exec(header)?.[1];
    if (id && /^# +- type: "?(kubernetes|rbac)/m.test(header)) ids.push(id);
  }
  return ids;
}

/** One batched `trivy config` run: each manifest's failed checks, as Trivy spells them, with their severities. */
export async function trivyConfig(manifests: object[], flags: string[] = []) {
  const { trivy } = await findPrograms(['trivy']);
  const directory = await mkdtemp(join(tmpdir(), 'longshore-trivy-config-'));
  try {
    const input = join(directory, 'manifests');
    await mkdir(input);
    for (const [index, manifest] of manifests.entries())
      await writeFile(join(input, `${index}.json`), JSON.stringify(manifest, null, 1));
    const args = ['config', ...OFFLINE, '--misconfig-scanners=kubernetes', '--format=json', '--timeout=30m'];
    const start = performance.now();
    const { stdout } = await promisify(execFile)(
      trivy,
      [...args, `--cache-dir=${directory}/cache`, ...flags, input],
      {
        env: { HOME: directory, TMPDIR: directory },
        maxBuffer: Infinity,
      },
    );
    const milliseconds = performance.now() - start;
    const results = new Map<string, any>(JSON.parse(stdout).Results?.map((one: any) => [one.Target, one]));
    const failures = manifests.map((manifest, index) => {
      const result = results.get(`${index}.json`);
      // Trivy passes over what it cannot read in silence, and exits with 0.
      if (!result?.MisconfSummary?.Successes) throw new Error(`Trivy skipped ${JSON.stringify(manifest)}`);
      const failed = (result.Misconfigurations ?? []).filter(({ Status }: any) => Status === 'FAIL');
      return new Map<string, string>(failed.map(({ ID, Severity }: any) => [ID, Severity]));
    });
    return { failures, milliseconds };
  } finally {
    await rm(directory, { recursive: true, force: true });
  }
}
