import { execFileSync } from 'node:child_process';
import { createRequire } from 'node:module';
import { availableParallelism, cpus, totalmem } from 'node:os';
import { findPrograms } from '../../infra/sandbox/programs.ts';
import { type Programs, ROOT } from './programs.ts';
import type { RowResult } from './report/results.ts';

const output = (program: string, ...args: string[]) =>
  execFileSync(program, args, { cwd: ROOT, encoding: 'utf8' }).trim();

/** conda-forge's Trivy says `dev`. */
const versionIn = (text: string) => /\d+\.\d+\.\d+/.exec(text)?.[0] ?? '(its build states no version)';

type Environment = Omit<RowResult, 'series' | 'rounds'>;

/** What a figure beside the Go programs was measured on. */
export function describeEnvironment({ peer }: Programs): Promise<Environment> {
  const build = output('go', 'version', '-m', peer);
  return describeRun(
    [],
    [
      `Go ${versionIn(build.slice(peer.length))}`,
      `controller-runtime ${versionIn(build.split('sigs.k8s.io/controller-runtime')[1]!)}`,
      `client-node ${createRequire(import.meta.url)('@kubernetes/client-node/package.json').version}`,
    ],
  );
}

/** What a figure was measured on, with the versions of the servers, of `programs` and of `others`. */
export async function describeRun(programs: 'trivy'[], others: string[] = []): Promise<Environment> {
  const servers = await findPrograms(['kube-apiserver', 'etcd', 'redis-server', ...programs]);
  const versions = [
    `Node ${process.versions.node}`,
    ...others,
    ...Object.entries(servers).map(([name, path]) => `${name} ${versionIn(output(path, '--version'))}`),
  ];
  return {
    date: new Date().toISOString().slice(0, 10),
    commit: output('git', 'describe', '--always', '--dirty'),
    machine: `${availableParallelism()} cores of ${cpus()[0]?.model}, ${Math.round(totalmem() / 2 ** 30)} GiB`,
    versions: versions.join(', '),
  };
}
