// `npm run bench:deploy`. One watcher, worker and gateway take up one version of a function after another, while an
// object of another function, on the same kind, changes 20 times a second. It exits 1 if a target is missed.
import assert from 'node:assert/strict';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { parseArgs } from 'node:util';
import { ConfigMap, defineController } from 'longshore';
import { rbacOf } from '../../../worker/manifests/rbac.ts';
import { DeployedFunction } from '../../../worker/model/deployed.ts';
import { type CliProcess, runCli } from '../../support/cli-process.ts';
import { deployedFrom } from '../../support/deployed.ts';
import { startHarness, SYSTEM_NAMESPACE } from '../../support/harness.ts';
import { until } from '../../support/until.ts';
import { percentile } from '../report/statistics.ts';
import { memoryOf } from '../usage.ts';

const TARGETS = { firstRunMs: 5000, pauseMs: 1000, growthMb: 10 };
/** The first deploys use the command. The rest write the same objects, which spares the time of its start. */
const BY_COMMAND = 5;
/** A version's timers are stopped this long after it was replaced. */
const LINGER_MS = 31_000;
const NAMESPACE = 'bench';

const { values } = parseArgs({ options: { deploys: { type: 'string', default: '100' } } });
const deploys = Number(values.deploys);
assert.ok(
  Number.isInteger(deploys) && deploys > BY_COMMAND,
  `--deploys must be a whole number above ${BY_COMMAND}`,
);

const STEADY = `
  import { setFlagsFromString } from 'node:v8';
  import { runInNewContext } from 'node:vm';
  import { ConfigMap, defineController } from 'longshore';
  process.on('SIGUSR2', () => {
    setFlagsFromString('--expose-gc');
    runInNewContext('gc(); gc()');
    console.log('heap', process.memoryUsage().heapUsed / 1e6);
  });
  export default defineController({
    name: 'steady', for: ConfigMap,
    reconcile: ({ data }) => void (data?.change && console.log('steady', data.change, Date.now())),
  });`;

/** Each version holds 2 MB, and some keep that alive from a timer. */
const versionOf = (number: number, hasTimer: boolean): string => `
  import { ConfigMap, defineController } from 'longshore';
  const ballast = Array.from({ length: 250_000 }, (_, i) => i + 0.5);
  ${hasTimer ? 'setInterval(() => ballast.length, 1000).unref();' : ''}
  let hasRun = false;
  export default defineController({
    name: 'changing', for: ConfigMap,
    reconcile() {
      if (!hasRun) console.log('version', ${number}, Date.now(), ballast.length);
      hasRun = true;
    },
  });`;

const numbersAfter = (word: string, { stdout }: CliProcess): number[][] =>
  [...stdout.matchAll(new RegExp(`^${word} (.*)\\n`, 'gm'))].map(([, rest]) => rest.split(' ').map(Number));

async function memory(child: CliProcess): Promise<{ heap: number; resident: number }> {
  const count = numbersAfter('heap', child).length;
  child.signal('SIGUSR2');
  await until(() => assert.ok(numbersAfter('heap', child).length > count));
  return { heap: numbersAfter('heap', child).at(-1)![0], resident: memoryOf(child.pid).now };
}

const harness = await startHarness({ auditPolicy: undefined });
try {
  const { admin, plane } = harness;
  await admin.apply(DeployedFunction.crd());
  const needs = defineController({ name: 'steady', for: ConfigMap, reconcile() {} });
  const app = await harness.install([needs], { namespaces: [NAMESPACE] });
  const identity = { systemNamespace: SYSTEM_NAMESPACE, serviceAccount: app.name, namespaces: [NAMESPACE] };
  for (const object of rbacOf([needs], { ...identity, deployedFunctions: true })) await admin.apply(object);
  const [image, source] = [join(plane.directory, 'steady.mjs'), join(plane.directory, 'changing.ts')];
  await writeFile(image, STEADY);
  const roles = ['watch', 'work', 'serve'];
  const children = roles.map((role) => app.spawn([role, '--functions', image]));
  const worker = children[1];
  const change = (number: number) =>
    admin.apply(
      ConfigMap.of({ metadata: { name: 'a', namespace: NAMESPACE }, data: { change: String(number) } }),
    );
  await change(0);
  await until(() => assert.ok(numbersAfter('steady', worker).length > 0));

  const changedAt: number[] = [];
  let isChanging = true;
  const changing = (async () => {
    for (; isChanging; await delay(50)) await change(changedAt.push(Date.now()));
  })();

  const firstRunMs: number[] = [];
  let before: Awaited<ReturnType<typeof memory>>[] = [];
  let lastTimerAt = 0;
  for (let number = 1; number <= deploys; number++) {
    const hasTimer = number % 10 === 6 && number < deploys * 0.7;
    const text = versionOf(number, hasTimer);
    const startedAt = Date.now();
    if (number <= BY_COMMAND) {
      await writeFile(source, text);
      const env = {
        KUBECONFIG: plane.kubeconfig,
        LONGSHORE_SERVICE_ACCOUNT: app.name,
        WATCH_NAMESPACE: NAMESPACE,
      };
      const { code, stderr } = await runCli(['deploy', source, '--yes'], { env });
      assert.equal(code, 0, stderr);
    } else {
      const version = deployedFrom('changing', text, { installation: app.name });
      await admin.apply(version.configMap);
      await admin.apply(version.function);
    }
    const ranAt = () => numbersAfter('version', worker).find(([its]) => its === number)?.[1];
    await until(() => assert.ok(ranAt()));
    if (number <= BY_COMMAND) firstRunMs.push(ranAt()! - startedAt);
    if (number === BY_COMMAND) before = await Promise.all(children.map(memory));
    if (hasTimer) lastTimerAt = Date.now();
  }
  isChanging = false;
  await changing;
  await until(() => assert.equal(numbersAfter('steady', worker).at(-1)![0], changedAt.length));
  await delay(Math.max(2000, lastTimerAt + LINGER_MS + 2000 - Date.now()));
  const after = await Promise.all(children.map(memory));

  // A change has been seen once a run has had it or a later one.
  const runs = numbersAfter('steady', worker);
  const waits = changedAt.map((at, i) => runs.find(([number]) => number > i)![1] - at);
  const growth = after.map(({ heap }, i) => heap - before[i].heap);
  const [slowest, longestPause] = [Math.max(...firstRunMs), Math.max(...waits)];
  console.log(
    `From the command to the first reconcile: ${firstRunMs.join(', ')} ms (target: ${TARGETS.firstRunMs})`,
  );
  console.log(
    `Another function's ${waits.length} changes waited ${percentile(waits, 0.5)} ms at the median, and ${longestPause} ms at most (target: ${TARGETS.pauseMs})`,
  );
  for (const [i, role] of roles.entries()) {
    const span = (name: 'heap' | 'resident') =>
      `${before[i][name].toFixed(1)} to ${after[i][name].toFixed(1)} MB`;
    console.log(
      `${role}, from deploy ${BY_COMMAND} to ${deploys}: live heap ${span('heap')}, resident ${span('resident')}`,
    );
  }
  const isMet =
    slowest < TARGETS.firstRunMs && longestPause < TARGETS.pauseMs && Math.max(...growth) < TARGETS.growthMb;
  process.exitCode = isMet ? 0 : 1;
} finally {
  await harness.stop();
}
