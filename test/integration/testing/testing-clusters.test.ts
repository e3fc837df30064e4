import { ConfigMap, defineController, Secret } from 'longshore';
import { expect, it, onTestFinished } from 'vitest';
import { startSandbox } from '../../../worker/testing/index.ts';

const spread = defineController({
  name: 'spread',
  for: ConfigMap,
  hubOnly: true,
  remote: { writes: [ConfigMap] },
  async reconcile({ metadata: { namespace, name }, data }, ctx) {
    for (const cluster of ctx.clusters()) {
      const copy = { ...data, env: cluster.labels.env! };
      await cluster.apply(ConfigMap.of({ metadata: { namespace, name }, data: copy }));
    }
  },
});

const seal = defineController({
  name: 'seal',
  for: ConfigMap,
  owns: [Secret],
  async reconcile({ metadata: { name }, data }, ctx) {
    if (data?.env && !data.text) throw new Error('no text');
    if (data?.env) await ctx.apply(Secret.of({ metadata: { name }, stringData: data }));
  },
});

it('settles a change that goes from one cluster to another, and names the cluster of a failure', async () => {
  const clusters = { east: { labels: { env: 'prod' } } };
  const sandbox = await startSandbox({
    controllers: [spread, seal],
    namespaces: ['default'],
    clusters,
    logLevel: 'silent',
  });
  onTestFinished(sandbox.stop);
  await sandbox.apply(ConfigMap.of({ metadata: { name: 'motd' }, data: { text: 'hello' } }));
  await sandbox.settled();
  expect((await sandbox.clusters.east.get(Secret, 'motd'))?.data).toEqual({
    text: btoa('hello'),
    env: btoa('prod'),
  });
  expect(await sandbox.get(Secret, 'motd')).toBeUndefined();

  await sandbox.apply(ConfigMap.of({ metadata: { name: 'empty' } }));
  await sandbox.settled({ allowRetries: true });
  expect(await sandbox.failures()).toMatchObject([
    { cluster: 'east', controller: 'seal', key: 'default/empty' },
  ]);
});

it.each([
  [{ East: {} }, 'clusters.East: "East" is not a DNS label'],
  [{ east: { label: {} } }, 'label'],
])('refuses the clusters %j before it starts a server', async (clusters, message) => {
  await expect(startSandbox({ controllers: seal, clusters } as never)).rejects.toThrow(message);
});
