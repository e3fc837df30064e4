import assert from 'node:assert/strict';
import { Job, Pod } from 'longshore';
import { jobName } from '../../../functions/cis/job.ts';
import { CISKubeBenchReport } from '../../../functions/reports/index.ts';
import { openStore } from '../../../worker/store/store.ts';
import { cisIn } from './function.ts';
import type { Harness, InstallOptions } from '../../support/harness.ts';
import { benchLog } from '../../support/kube-bench.ts';
import type { Kubelet, LogAnswer } from '../../support/kubelet.ts';
import { until } from '../../support/until.ts';

/** An installation of `cis` with a scan namespace and nodes of its own. Its helpers take a node's name without the prefix. */
export async function installCis(
  { harness, kubelet }: { harness: Harness; kubelet: Kubelet },
  namespace: string,
  env = {},
  options: InstallOptions = {},
) {
  const { admin } = harness;
  await admin.createNamespace(namespace);
  const app = await harness.install([cisIn(namespace, env)], options);
  const store = openStore(app.runtime);
  const cluster = () => store.clusters[0];
  const full = (name: string) => `${namespace}-${name}`;
  const jobKey = (name: string) => `${namespace}/${jobName(full(name))}`;
  const found = <T>(read: () => Promise<T>) =>
    until(async () => (await read()) ?? assert.fail(`Not found: ${read.toString()}`));

  const cis = {
    app,
    full,
    jobKey,
    addNode: (name: string, fields = {}) =>
      kubelet.addNode(full(name), { labels: { pool: namespace }, ...fields }),
    job: (name: string) => admin.get(Job, jobKey(name)),
    jobs: () => admin.list(Job, { namespace }),
    report: (name: string) => admin.get(CISKubeBenchReport, full(name)),

    /** Waits for the pod of the node's running Job. */
    pod: (name: string) =>
      found(async () => {
        const { metadata } = await cis.job(name);
        const labelSelector = `batch.kubernetes.io/controller-uid=${metadata.uid}`;
        const pods = await admin.list(Pod, { namespace, labelSelector });
        return pods.find(
          (pod) =>
            metadata.labels['longshore.dev/cis-scan'] === 'running' &&
            pod.metadata.generateName &&
            pod.status.phase === 'Pending',
        );
      }),

    finish: async (name: string, log: LogAnswer = benchLog(), exitCode = 0) =>
      kubelet.finish(await cis.pod(name), log, exitCode),

    /** Waits until the node has a report and no Job. */
    done: (name: string) => found(async () => ((await cis.job(name)) ? undefined : cis.report(name))),

    /** Ends the node's running Job well, and waits until that Job is gone. */
    async scan(name: string, log?: string) {
      const [{ uid }] = (await cis.finish(name, log)).metadata.ownerReferences;
      await until(async () => assert.notEqual((await cis.job(name))?.metadata.uid, uid));
      return cis.report(name);
    },

    async findings(name: string) {
      const [published] = await cluster().findings.about('cis', {
        kind: 'Node',
        namespace: '',
        name: full(name),
      });
      if (!published) return undefined;
      const [{ error, pending }] = published.parts;
      return { error, pending, ids: published.lists[0].map(({ id }) => id) };
    },

    /** The message of a failing key: a node's, or without a name, the cluster's. */
    async failure(name?: string) {
      const { items } = await cluster().lanes.failing('cis', { limit: 100 });
      return items.find(({ key }) => key === (name ? `/Node:${full(name)}` : '/scans'))?.message;
    },

    observed: async () => (await cluster().lanes.observed('cis', { limit: 100 })).items,

    /** The requests that changed a Job or a report, as `VERB RESOURCE`. */
    async writes(name?: string) {
      const names = name && [full(name), jobName(full(name))];
      return (await app.writes())
        .filter(({ resource, code }) => /^(jobs|cis)/.test(resource!) && code < 300)
        .filter((write) => !names || names.includes(write.name!))
        .map(({ verb, resource }) => `${verb} ${resource === 'jobs' ? 'job' : 'report'}`);
    },

    async stop() {
      store.redis.disconnect();
      await app.stop();
    },
  };
  return cis;
}

export type Cis = Awaited<ReturnType<typeof installCis>>;
