// An update in a pod of its own, beside `pulumi up` of the same change in a pod that is already running.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { Host } from '../../e2e/containers/host.ts';
import { IMAGES } from '../../e2e/containers/images.ts';
import { WAIT } from '../../e2e/containers/namespace.ts';
import { prepare } from '../../e2e/containers/setup.ts';
import {
  mounting,
  object,
  PASSPHRASE,
  SITE,
  stack,
  stackCluster,
  stateOn,
} from '../../e2e/containers/stack-cluster.ts';

/** Milliseconds, one for each round. */
export type PodTimings = Record<'stack' | 'bare', number[]>;

const CONFINED = {
  runAsUser: 1000,
  runAsNonRoot: true,
  allowPrivilegeEscalation: false,
  capabilities: { drop: ['ALL'] },
  seccompProfile: { type: 'RuntimeDefault' },
};

function idlePod(name: string) {
  const { containers, volumes } = mounting('state');
  const env = {
    PULUMI_BACKEND_URL: 'file:///state',
    PULUMI_CONFIG_PASSPHRASE: PASSPHRASE,
    PULUMI_SKIP_UPDATE_CHECK: 'true',
  };
  const container = {
    ...containers[0],
    image: IMAGES.pulumi,
    command: ['sleep', 'infinity'],
    workingDir: '/home/pulumi/site',
    env: Object.entries(env).map(([key, value]) => ({ name: key, value })),
    securityContext: CONFINED,
  };
  return object('Pod', name, { spec: { containers: [container], volumes } });
}

export async function measurePods(rounds: number) {
  const { programs, images, remove } = await prepare();
  const host = await Host.start(programs.env);
  const { team, start, volume, repository, ready, edit } = stackCluster(() => host);
  await start(programs, images);
  const state = await volume('state');
  const inPod = (script: string) => team.kubectl('exec', 'bare', '--', 'bash', '-ec', script);

  const source = { projectRepo: repository('public/site', SITE).url, branch: 'main' };
  await team.apply(
    idlePod('bare'),
    stack('stack', { ...stateOn('state'), ...source, config: { path: '/state/stack' } }),
  );
  await ready('stack');
  await team.kubectl('wait', '--for=condition=Ready', WAIT, 'pod/bare');
  await inPod('pulumi stack init bare; pulumi up --yes --skip-preview --config=path=/state/bare');

  /** Each resolves to the milliseconds that the change took. */
  const sides = {
    async stack(content: string, round: number): Promise<number> {
      // The result and Ready are one write of the status.
      const done = `--for=jsonpath={.status.lastUpdate.generation}=${round + 1}`;
      const finished = team.kubectl('wait', done, WAIT, 'stack/stack').then(() => performance.now());
      const begun = performance.now();
      await edit('stack', { config: { content } });
      const took = (await finished) - begun;
      assert.equal((await ready('stack', round + 1)).outputs.content, content);
      return took;
    },
    async bare(content: string): Promise<number> {
      const up = `pulumi up --yes --skip-preview --config=content=${content} > /dev/null`;
      return 1000 * Number(await inPod(`exec 2>&1; TIMEFORMAT=%R; time ${up}`));
    },
  };
  const timings: PodTimings = { stack: [], bare: [] };
  for (let round = 1; round <= rounds; round++) {
    console.error(`Round ${round}`);
    for (const side of ['stack', 'bare'] as const) {
      timings[side].push(await sides[side](`round-${round}`, round));
      assert.equal(readFileSync(join(state, side), 'utf8'), `round-${round}`);
    }
  }
  const version = (await inPod('pulumi version')).replace(/^v/, '');
  await host.stop();
  await remove();
  return { timings, version };
}
