import type { RedisClient } from '../../../infra/redis/connection.ts';
import type { Coverage } from '../../model/coverage.ts';
import { sharedData } from '../../store/store.ts';
import { counted } from '../output.ts';
import { type CheckResult, failure, ok, warning } from './result.ts';

/** Whether the watchers and workers that are running agree with each other. */
export async function processFindings(client: RedisClient, prefix: string): Promise<CheckResult[]> {
  const shared = sharedData(client, prefix);
  const [{ watchers, published, documents }, workers] = await Promise.all([
    shared.membership.readCoverage(),
    shared.workers.read(),
  ]);
  const fix = 'Run watchers with every function, and with the same settings as the workers';
  const hostsByProblem = new Map<string, Set<string>>();
  for (const { host, mismatches = [] } of workers) {
    for (const { problem } of mismatches) {
      hostsByProblem.set(problem, (hostsByProblem.get(problem) ?? new Set<string>()).add(host));
    }
  }
  const findings = [...hostsByProblem].map(([problem, hosts]) =>
    failure(
      'processes',
      problem,
      fix,
      [...hosts].map((host) => `The worker on ${host}`),
    ),
  );

  const watched = (published > 0 ? documents : [])
    .flatMap((json) => (JSON.parse(json) as Coverage).controllers)
    .map(({ outline, version }) => ({ name: outline.name, version }));
  const all = [...watched, ...workers.flatMap(({ controllers }) => controllers)];
  const oneVersion = new Map(all.map(({ name, version }) => [name, version]));
  const mixed = new Set(all.flatMap(({ name, version }) => (oneVersion.get(name) === version ? [] : name)));
  if (mixed.size > 0) {
    findings.push(
      warning(
        'processes',
        `The processes differ in the code or settings of ${[...mixed].sort().join(', ')}`,
        "Finish the rollout. It is the watchers' version that decides which changes run a key",
      ),
    );
  }
  if (findings.length > 0) return findings;
  return [
    ok('processes', `${counted(watchers, 'watcher')} and ${counted(workers.length, 'worker')} running`),
  ];
}
