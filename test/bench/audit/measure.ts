import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { mkdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { startRedis } from '../../../infra/sandbox/redis.ts';
import { trivyConfig } from '../../support/trivy-config.ts';
import { Cluster } from '../cluster.ts';
import { LongshoreSide } from '../longshore-side.ts';
import { type Programs, ROOT, SOURCE } from '../programs.ts';
import { benchWorkloads, NAMESPACES } from './workloads.ts';

const REPORT = { apiVersion: 'aquasecurity.github.io/v1alpha1', kind: 'ConfigAuditReport' };
const run = promisify(execFile);

/** Milliseconds, one for each round. */
export type Timings = Record<'trivy' | 'evaluation' | 'process' | 'endToEnd', number[]>;

async function timed<T>(work: () => Promise<T>): Promise<[number, T]> {
  const start = performance.now();
  const result = await work();
  return [performance.now() - start, result];
}

export async function measure(
  count: number,
  rounds: number,
  onCrash: (error: Error) => void,
): Promise<Timings> {
  const timings: Timings = { trivy: [], evaluation: [], process: [], endToEnd: [] };
  const manifests = benchWorkloads(count);
  console.error('Running Trivy');
  timings.trivy.push((await trivyConfig(manifests)).milliseconds);

  // The Go programs are of no use here.
  const programs = { longshore: join(ROOT, 'dist/worker/cli/main.js') } as Programs;
  const cluster = await Cluster.start(programs, onCrash);
  const { admin, plane } = cluster;
  await cluster.createSystemNamespace();
  await cluster.install('config-audit');
  await cluster.issueKubeconfig('longshore');
  for (const namespace of NAMESPACES) {
    await admin.createNamespace(namespace);
    await admin.apply({ apiVersion: 'v1', kind: 'ServiceAccount', metadata: { name: 'default', namespace } });
  }
  const folder = join(plane.directory, 'manifests');
  await mkdir(folder);
  for (const [index, manifest] of manifests.entries()) {
    await writeFile(join(folder, `${index}.json`), JSON.stringify(manifest, null, 1));
    await admin.create(manifest);
  }
  const longshore = new LongshoreSide(cluster, await startRedis({ tcp: true, onCrash }));
  longshore.functions = 'config-audit';

  for (let round = 1; round <= rounds; round++) {
    console.error(`Running Longshore, round ${round}`);
    const script = join(SOURCE, 'audit/evaluate.mjs');
    const [whole, { stdout }] = await timed(() => run(process.execPath, [script, folder]));
    const { milliseconds, objects } = JSON.parse(stdout);
    assert.equal(objects, count);
    timings.process.push(whole);
    timings.evaluation.push(milliseconds);

    const [endToEnd] = await timed(() => longshore.start(count));
    await longshore.reset();
    const reports = await admin.list(REPORT);
    assert.equal(reports.filter(({ metadata }) => NAMESPACES.includes(metadata.namespace)).length, count);
    timings.endToEnd.push(endToEnd);
    const others = ['ClusterConfigAuditReport', 'RbacAssessmentReport', 'ClusterRbacAssessmentReport'];
    const all = [reports, await Promise.all(others.map((kind) => admin.list({ ...REPORT, kind })))].flat(2);
    await Promise.all(
      all.map(({ kind, metadata: { name, namespace } }) =>
        admin.delete({ ...REPORT, kind }, namespace ? `${namespace}/${name}` : name),
      ),
    );
  }
  await longshore.close();
  await cluster.stop();
  return timings;
}
