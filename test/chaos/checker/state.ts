import { isDeepStrictEqual } from 'node:util';
import { type Api, idOf, type ObjectId } from './api.ts';
import type { Model } from './model.ts';

function readiness({ metadata, status }: any): object {
  const ready = status?.conditions?.find(({ type }) => type === 'Ready')?.status;
  const current = status?.observedGeneration === metadata.generation && !metadata.deletionTimestamp;
  return { ready, current };
}

function binding({ metadata, roleRef, subjects = [] }: any): object | undefined {
  const isChild = metadata.ownerReferences?.some(({ kind }) => kind === 'RBACDefinition');
  return isChild ? { role: roleRef.name, users: subjects.map(({ name }) => name).sort() } : undefined;
}

/** What matters of each kind's objects. Undefined for one that is none of the suite's business. */
const VIEWS: Record<string, (object: any) => object | undefined> = {
  tallies: readiness,
  rbacdefinitions: readiness,
  rolebindings: binding,
  clusterrolebindings: binding,
  configmaps: ({ metadata, data }) =>
    metadata.labels?.chaos === 'sheet'
      ? { text: data.text, release: data.release, left: data.left }
      : undefined,
  leases: () => ({}),
};

function expectedState(model: Model, release: string): Map<ObjectId, object> {
  const expected = model.children(release);
  for (const name of Object.keys(model.inputs.definitions))
    expected.set(idOf('rbacdefinitions', { name }), { ready: 'True', current: true });
  for (const [name, { namespace, mishap }] of Object.entries(model.inputs.tallies)) {
    const fails = mishap === 'throw';
    expected.set(idOf('tallies', { namespace, name }), { ready: fails ? 'False' : 'True', current: true });
    if (fails) expected.delete(idOf('configmaps', { namespace, name }));
  }
  return expected;
}

/** The objects of each kind that is checked. */
export type State = Record<string, any[]>;

export async function readState(api: Api): Promise<State> {
  const state: State = {};
  for (const resource of Object.keys(VIEWS)) state[resource] = await api.list(resource);
  return state;
}

/** One line for each object that is missing, left over or wrong. */
export function differences(state: State, model: Model, release: string): string[] {
  const expected = expectedState(model, release);
  const actual = new Map<ObjectId, object>();
  for (const [resource, objects] of Object.entries(state)) {
    for (const object of objects) {
      const view = VIEWS[resource]!(object);
      if (view) actual.set(idOf(resource, object.metadata), view);
    }
  }
  const show = (view?: object) => JSON.stringify(view) ?? 'absent';
  return [...new Set([...expected.keys(), ...actual.keys()])]
    .filter((id) => !isDeepStrictEqual(expected.get(id), actual.get(id)))
    .map((id) => `${id} is ${show(actual.get(id))}, and should be ${show(expected.get(id))}`);
}
