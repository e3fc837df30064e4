import { ConfigMap, defineController } from 'longshore';
import { expect, it, onTestFinished, vi } from 'vitest';
import { startSandbox } from '../../../worker/testing/index.ts';

const task = defineController({ name: 'task', for: ConfigMap, reconcile() {} });

it.each([
  [task, 'Call startSandbox({ controllers: [...] })'],
  [[task], 'Call startSandbox({ controllers: [...] })'],
  [{ controllers: undefined }, 'controllers must be a controller from defineController'],
  [{ controllers: [task, task] }, 'has "task" twice'],
  [{ controllers: task, namespace: 'a' }, 'Did you mean "namespaces"?'],
  [{ functions: 'stack' }, 'functions must be a list of names'],
  [{ controllers: task, namespaces: [] }, 'leave it out for all'],
  [{ controllers: task, crds: [ConfigMap.of({ metadata: { name: 'a' } })] }, 'crds holds a ConfigMap'],
])('refuses wrong options before it starts a server: %#', async (options, message) => {
  await expect(startSandbox(options as never)).rejects.toThrow(message);
});

it.each([
  [{ East: {} }, 'clusters.East: "East" is not a DNS label'],
  [{ east: { label: {} } }, 'label'],
])('refuses the clusters %j before it starts a server', async (clusters, message) => {
  await expect(startSandbox({ controllers: task, clusters } as never)).rejects.toThrow(message);
});

it('gives stack the local runner, with its restrictions', async () => {
  for (const name of ['LONGSHORE_STACK_RUNNER', 'WATCH_NAMESPACE']) vi.stubEnv(name, undefined);
  onTestFinished(() => void vi.unstubAllEnvs());
  await expect(startSandbox({ functions: ['stack'] })).rejects.toThrow(/local runner .* every namespace/);
});
