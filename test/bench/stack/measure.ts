import assert from 'node:assert/strict';
import { dirname } from 'node:path';
import { parseAllDocuments } from 'yaml';
import { type CliProcess, runCli } from '../../support/cli-process.ts';
import { gitRepository } from '../../support/git.ts';
import { type Harness, startHarness } from '../../support/harness.ts';
import { type PulumiFixture, pulumiFixture } from '../../support/pulumi.ts';
import { bareSides, NAMESPACE, type Side, stackSide, watchStacks } from './sides.ts';

const WORKERS = 4;
const SIDES = ['shortest', 'same', 'stack'] as const;

export type Step = 'create' | 'change' | 'destroy' | 'four';
/** Milliseconds, one for each round. */
export type Timings = Record<Step, Record<(typeof SIDES)[number], number[]>>;

const fourOf = (name: string) => Array.from({ length: WORKERS }, (_, index) => `${name}-${index}`);

/** A watcher, and workers that take one Stack each, as processes under the generated permissions. */
async function startLongshore(harness: Harness, pulumi: PulumiFixture, repositories: string) {
  const app = await harness.install([], { namespaces: [NAMESPACE] });
  const env = {
    ...pulumi.env,
    LONGSHORE_FUNCTIONS: 'stack',
    LONGSHORE_STACK_RUNNER: 'local',
    LONGSHORE_STACK_CONCURRENCY: '1',
    LONGSHORE_STACK_LOCAL_REPOSITORIES: repositories,
  };
  for (const what of ['crds', 'rbac']) {
    const { code, stdout, stderr } = await runCli(['manifests', what], { env: { ...app.env, ...env } });
    assert.equal(code, 0, stderr);
    for (const document of parseAllDocuments(stdout)) await harness.admin.apply(document.toJS());
  }
  const [metadata, stringData] = [
    { name: 'pulumi', namespace: NAMESPACE },
    { passphrase: pulumi.passphrase },
  ];
  await harness.admin.apply({ apiVersion: 'v1', kind: 'Secret', metadata, stringData });
  const workers = Array.from({ length: WORKERS }, () => app.spawn(['work'], env));
  const children = [app.spawn(['watch'], env), ...workers];
  // Unlike the servers, these would outlive a benchmark that fails.
  process.on('exit', () => children.forEach((child) => child.signal('SIGKILL')));
  await Promise.all(children.map((child) => child.ready()));
  return workers;
}

/** No create may end until all four have begun. It also warms each worker up. */
async function proveParallel(side: Side, pulumi: PulumiFixture, workers: CliProcess[]): Promise<void> {
  const names = fourOf('held');
  const holds = names.map((name) => pulumi.hold(name));
  await Promise.all([
    ...names.map((name) => side.up(name, 'held', true)),
    Promise.all(holds.map((hold) => hold.reached())).then(() => holds.forEach((hold) => hold.release())),
  ]);
  const updates = workers.map(({ logs }) => logs.filter(({ msg }) => msg === 'pulumi up succeeded').length);
  assert.deepEqual(updates, [1, 1, 1, 1], 'Each worker must have run one Stack');
  // They would poll their branch during the rounds.
  await Promise.all(names.map((name) => side.destroy(name)));
}

/** Does one step, and checks its effect. Resolves to the milliseconds that it took. */
async function take(step: Step, side: Side, name: string, pulumi: PulumiFixture): Promise<number> {
  const names = step === 'four' ? fourOf(name) : [name];
  const start = performance.now();
  const outputs = await Promise.all(
    names.map(async (each) =>
      step === 'destroy' ? side.destroy(each) : side.up(each, step, step !== 'change'),
    ),
  );
  const took = performance.now() - start;
  const expected = step === 'destroy' ? undefined : step;
  for (const [index, each] of names.entries()) {
    assert.equal(pulumi.read(each), expected);
    assert.equal(outputs[index]?.content, expected);
    assert.equal(pulumi.hasStack(each), step !== 'destroy');
    assert.equal(pulumi.creations(each), 1);
  }
  return took;
}

export async function measure(rounds: number, onCrash: (error: Error) => void) {
  const [harness, pulumi] = await Promise.all([
    startHarness({ auditPolicy: undefined, onCrash }),
    pulumiFixture(),
  ]);
  const { path } = gitRepository(pulumi.project());
  const workers = await startLongshore(harness, pulumi, dirname(path));
  const watch = watchStacks(harness.plane, onCrash);
  const sides = {
    ...bareSides(pulumi, `file://${path}`),
    stack: stackSide(pulumi, `file://${path}`, harness.admin, watch),
  };

  console.error('Holding four Stacks in the middle of a create');
  await proveParallel(sides.stack, pulumi, workers);
  await take('create', sides.shortest, 'warm', pulumi);

  const steps: Step[] = ['create', 'change', 'destroy', 'four'];
  const timings = Object.fromEntries(
    steps.map((step) => [step, { shortest: [] as number[], same: [] as number[], stack: [] as number[] }]),
  );
  for (let round = 1; round <= rounds; round++) {
    console.error(`Round ${round}`);
    const order = SIDES.map((_, index) => SIDES[(index + round) % SIDES.length]!);
    for (const step of steps) {
      for (const side of order)
        timings[step]![side].push(await take(step, sides[side], `${side}-${round}`, pulumi));
    }
    await Promise.all(fourOf(`stack-${round}`).map((name) => sides.stack.destroy(name)));
  }
  const version = (await pulumi.cli(['version'])).trim().replace(/^v/, '');
  watch.close();
  await harness.stop();
  await pulumi.close();
  return { timings: timings as Timings, version };
}
