import { dirname } from 'node:path';
import { Secret } from 'longshore';
import { expect } from 'vitest';
import { stackControllers } from '../../../functions/stack/controllers.ts';
import { Stack } from '../../../functions/stack/resources.ts';
import { readSettings } from '../../../functions/stack/settings.ts';
import { gitRepository } from '../../support/git.ts';
import type { Harness } from '../../support/harness.ts';
import { PATIENCE_MS, type PulumiFixture } from '../../support/pulumi.ts';
import { until } from '../../support/until.ts';

/** The reason of Stalled or Reconciling, or else of Ready, once the status is of the present generation. */
export function stateOf(stack: any): string | undefined {
  if (stack?.status?.observedGeneration !== stack?.metadata.generation) return undefined;
  const reasonOf = (type: string) => stack?.status?.conditions?.find((one) => one.type === type)?.reason;
  return reasonOf('Stalled') ?? reasonOf('Reconciling') ?? reasonOf('Ready');
}

export const messageOf = (stack: any): string =>
  stack.status.conditions.find(({ type }) => type !== 'Ready')?.message;

/**
 * An installation of the function, not yet started, and a git repository of the fixture's project. The CRDs must be there.
 * A key is a Stack's name in the first namespace, or `NAMESPACE/NAME`. Its backend stack is `FIRST_NAMESPACE-NAME`.
 */
export async function stacksIn(
  harness: Harness,
  pulumi: PulumiFixture,
  ...namespaces: [string, ...string[]]
) {
  const { admin } = harness;
  const { path: repository, first: head, commit } = gitRepository(pulumi.project());

  const env = {
    ...pulumi.env,
    LONGSHORE_STACK_RUNNER: 'local',
    LONGSHORE_STACK_LOCAL_REPOSITORIES: dirname(repository),
  };
  const controllers = stackControllers(readSettings(env));
  const app = await harness.install(controllers, { namespaces, crds: false });
  for (const namespace of namespaces) {
    const stringData = { passphrase: pulumi.passphrase };
    await admin.apply(Secret.of({ metadata: { name: 'pulumi', namespace }, stringData }));
  }
  const full = (key: string) => (key.includes('/') ? key : `${namespaces[0]}/${key}`);
  const get = (key: string) => admin.get(Stack, full(key));

  return {
    app,
    controllers,
    env,
    repository,
    head,
    commit,
    get,
    put(key: string, spec: object = {}, metadata: object = {}) {
      const [namespace, name] = full(key).split('/') as [string, string];
      const passphrase = { type: 'Secret', secret: { name: 'pulumi', key: 'passphrase' } };
      const usual = {
        stack: `${namespaces[0]}-${name}`,
        backend: pulumi.backend,
        projectRepo: `file://${repository}`,
        branch: 'main',
        envRefs: { PULUMI_CONFIG_PASSPHRASE: passphrase },
      };
      return admin.apply(
        Stack.of({ metadata: { name, namespace, ...metadata }, spec: { ...usual, ...spec } }),
      );
    },
    patch: (key: string, patch: object) =>
      admin.patch(Stack, full(key), patch, 'status' in patch ? 'status' : ''),
    delete: (key: string) => admin.delete(Stack, full(key)),
    /** Waits for a state of `stateOf`, and for fields of the status. */
    reach: (key: string, state: string, status: object = {}) =>
      until(async () => {
        const stack = await get(key);
        expect(stateOf(stack), JSON.stringify(stack?.status)).toBe(state);
        expect(stack.status).toMatchObject(status);
        return stack;
      }, PATIENCE_MS),
    gone: (key: string) =>
      until(async () => {
        const stack = await get(key);
        expect(stack, JSON.stringify(stack?.status)).toBeUndefined();
      }, PATIENCE_MS),
    async events(): Promise<string[]> {
      const events = await admin.list({ apiVersion: 'v1', kind: 'Event' }, { namespace: namespaces[0] });
      return events.map(({ involvedObject, reason }) => `${involvedObject.name} ${reason}`);
    },
  };
}
