// Compares the state in which a replay has ended with those of undisturbed runs. It does no I/O.
//
// Some things differ between any two runs, and are known: versions, times, uids, generated names, and what Kubernetes'
// own controllers write. The rest is learnt, as in Sieve: a field on which the undisturbed runs disagree is random. A
// random field must still be there, and must still equal each field that it equalled in all of those runs.
import { isUtf8 } from 'node:buffer';
import type { KubeObject, ManagedFieldsEntry } from '../../infra/kube/types.ts';
import { fieldOf, isMapping } from '../../infra/primitives/json.ts';
import { describeObject } from '../model/key.ts';
import { MANAGER_PREFIX } from '../model/projection.ts';
import { SecretValues } from '../reconcile/secrets.ts';
import { Secret } from '../sdk/builtin.ts';

/** Records of what has happened, and the API server's books of the addresses that it has given out. */
const UNCOMPARED_KINDS = ['Event', 'IPAddress', 'RangeAllocation'];
const KUBERNETES = ['kube-controller-manager', 'kube-apiserver'];
const TIME = /\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)/g;
/** Shorter values and numbers, such as versions and clock readings, may be equal by chance. */
const TOKEN = /^(?![\d.]+$).{8}/s;
const MAX_VALUE_LENGTH = 80;

export interface EndState {
  /** By a key that is the same in each run unless the name differs, the oldest first. `cluster` is empty in the hub. */
  objects: ReadonlyMap<string, { cluster: string; object: KubeObject }>;
  /** What else must be the same, by its name in a report. */
  others: Record<string, unknown>;
  /** Why keys are failing. It is shown, and not compared. */
  failures: string[];
}

export interface Difference {
  /** An object, or one field of it. */
  where: string;
  /** It holds no value of a Secret. */
  how: string;
}

type Located = { cluster: string; object: KubeObject };
/** The fields that hold no others, by path. */
type Leaves = Map<string, unknown>;
/** A state in the form that is compared: the leaves of each object, by its name. */
type View = Map<string, Leaves>;

const isSecret = ({ apiVersion, kind }: KubeObject): boolean => apiVersion === 'v1' && kind === 'Secret';
const isKubernetes = ({ manager = '' }: ManagedFieldsEntry): boolean => KUBERNETES.includes(manager);
const isUnder = (path: string, parent: string): boolean =>
  path.startsWith(parent) && /^($|[.[ ])/.test(path.slice(parent.length));

/** Leaves out what Kubernetes makes in its own time, such as a Deployment's Pods, unless a controller wrote to it. */
function isCompared({ kind, metadata: { name, managedFields = [] } }: KubeObject): boolean {
  if (UNCOMPARED_KINDS.includes(kind)) return false;
  if (managedFields.some(({ manager }) => manager?.startsWith(MANAGER_PREFIX))) return true;
  const authors = managedFields.filter(({ subresource }) => !subresource);
  return authors.length > 0
    ? !authors.every(isKubernetes)
    : !(kind === 'ServiceAccount' && name === 'default');
}

const manages = (entries: ManagedFieldsEntry[], ...path: string[]): boolean =>
  entries.some(({ fieldsV1 }) => path.map((name) => `f:${name}`).reduce(fieldOf, fieldsV1 as unknown));

const pick = (fields: unknown, isKept: (name: string) => boolean): object =>
  Object.fromEntries(Object.entries(fields ?? {}).filter(([name]) => isKept(name)));

/** A Secret's data, with text decoded so that it equals a copy elsewhere. */
function secretDataOf(object: KubeObject): [name: string, value: string][] {
  return Object.entries((isSecret(object) && fieldOf(object, 'data')) || {}).map(([name, value]) => {
    const bytes = Buffer.from(value as string, 'base64');
    return [name, bytes.toString(isUtf8(bytes) ? 'utf8' : 'base64')];
  });
}

/** The fields that are compared. Of a status that Kubernetes writes, those are the ones that someone else has set. */
function contentOf(object: KubeObject): object {
  const { managedFields = [], labels, annotations, finalizers, ownerReferences } = object.metadata;
  const theirs = managedFields.filter(isKubernetes);
  const others = managedFields.filter((entry) => !isKubernetes(entry));
  return {
    ...object,
    metadata: {
      labels,
      annotations: pick(annotations, (name) => !manages(theirs, 'metadata', 'annotations', name)),
      finalizers: finalizers?.toSorted(),
      ownerReferences,
      deletionTimestamp: object.metadata.deletionTimestamp,
    },
    ...(theirs.some(({ subresource }) => subresource === 'status') && {
      status: pick(fieldOf(object, 'status'), (name) => manages(others, 'status', name)),
    }),
    ...(isSecret(object) && { data: Object.fromEntries(secretDataOf(object)) }),
  };
}

/** The items of a list go by their type or name if they can, since a retry may add conditions in another order. */
function childrenOf(value: unknown[] | Record<string, unknown>): [step: string, value: unknown][] {
  if (!Array.isArray(value)) return Object.entries(value).map(([name, inner]) => [`.${name}`, inner]);
  const [names] = ['name', 'type']
    .map((field) => value.map((item) => fieldOf(item, field)))
    .map((all) => all.filter((name) => typeof name === 'string'))
    .filter((all) => new Set(all).size === value.length);
  return value.map((item, index) => [`[${names?.[index] ?? index}]`, item]);
}

function leavesOf(content: unknown, alias: (text: string) => string, generation?: number): Leaves {
  const leaves: Leaves = new Map();
  (function visit(path: string, value: unknown): void {
    if (Array.isArray(value) || isMapping(value)) {
      for (const [step, inner] of childrenOf(value)) visit(path + alias(step), inner);
    } else if (generation !== undefined && value === generation && /^\.status\..*generation$/i.test(path)) {
      leaves.set(path, '<its generation>');
    } else if (typeof value === 'number' && path.endsWith('.observedGeneration')) {
      leaves.set(path, '<another generation>');
    } else if (value !== undefined && value !== null) {
      leaves.set(path, typeof value === 'string' ? alias(value) : value);
    }
  })('', content);
  return leaves;
}

/** The items that are in every list. */
function common(lists: string[][]): Set<string> {
  const sets = lists.map((list) => new Set(list));
  return new Set(lists[0]!.filter((item) => sets.every((set) => set.has(item))));
}

/**
 * Returns a function that names the objects of a state whose names differ from run to run. They are numbered in the
 * order of their steady fields, so that the same object gets the same number in whatever order they were made.
 */
function namerOf(undisturbed: Located[][]): (objects: Located[]) => Map<string, string> {
  const idOf = ({ object }: Located): string => `${object.kind} ${object.metadata.name}`;
  const steadyNames = common(undisturbed.map((objects) => objects.map(idOf)));
  const unsteady = (objects: Located[]): Located[] => objects.filter((each) => !steadyNames.has(idOf(each)));
  const kinds = new Set(undisturbed.flatMap(unsteady).map(({ object }) => object.kind));
  const factsOf = ({ cluster, object }: Located): string[] =>
    [...leavesOf([cluster, object.metadata.namespace, contentOf(object)], String)].map(String).sort();
  const steadyFacts = common(undisturbed.map((objects) => unsteady(objects).flatMap(factsOf)));

  return (objects) => {
    const generated = unsteady(objects)
      .filter(({ object }) => kinds.has(object.kind))
      .map((each) => ({ ...each, order: String(factsOf(each).filter((fact) => steadyFacts.has(fact))) }))
      .sort((a, b) => a.order.localeCompare(b.order));
    const [names, counts] = [new Map<string, string>(), new Map<string, number>()];
    for (const { kind, metadata } of generated.map(({ object }) => object)) {
      if (names.has(metadata.name)) continue;
      const prefix = (fieldOf(metadata, 'generateName') as string | undefined) ?? '';
      counts.set(kind + prefix, (counts.get(kind + prefix) ?? 0) + 1);
      names.set(metadata.name, `${prefix}<generated ${counts.get(kind + prefix)}>`);
    }
    return names;
  };
}

/** The views of the undisturbed states, and last that of `actual`. They leave out what no run has touched. */
function viewsOf(undisturbed: EndState[], actual: EndState, secrets: SecretValues): View[] {
  const states = [...undisturbed, actual];
  const isUntouched = (key: string, object: KubeObject): boolean =>
    states.every(({ objects }) => objects.get(key)?.object === object);
  const touched = states.map(({ objects }) =>
    [...objects].flatMap(([key, each]) => (isUntouched(key, each.object) ? [] : each)),
  );
  const compared = touched.map((objects) => objects.filter(({ object }) => isCompared(object)));
  const nameGenerated = namerOf(compared.slice(0, -1));

  return states.map(({ objects, others }, index) => {
    const aliases = nameGenerated(compared[index]!);
    const alias = (text: string): string =>
      text.replace(TIME, '<time>').replace(/\w([\w.-]*\w)?/g, (word) => aliases.get(word) ?? word);
    const nameOf = ({ cluster, object }: Located): string =>
      alias(describeObject(object)) + (cluster && ` in ${cluster}`);
    const names = compared[index]!.map(nameOf);
    for (const [i, { object }] of compared[index]!.entries()) {
      aliases.set(object.metadata.uid!, `<uid of ${names[i]}>`);
    }
    // A value with a time, a uid or a generated name in it would not be recognised in the form that is shown.
    const values = [...objects.values()].flatMap(({ object }) => secretDataOf(object));
    for (const [, value] of values)
      secrets.note(Secret, { data: { value: Buffer.from(alias(value)).toString('base64') } });
    return new Map([
      ...compared[index]!.map(({ object }, i): [string, Leaves] => [
        names[i]!,
        leavesOf(contentOf(object), alias, object.metadata.generation),
      ]),
      ...Object.entries(others).map(([name, value]): [string, Leaves] => [
        alias(name),
        leavesOf(value, alias),
      ]),
    ]);
  });
}

/** The parents of the paths that only some undisturbed runs have, as where the keys of a map are random. */
function looseParents(paths: string[][]): string[] {
  const parentOf = (path: string): string =>
    paths.every((all) => all.some((other) => isUnder(other, path))) || path === ''
      ? path
      : parentOf(path.replace(/[.[][^.[]*$/, ''));
  const steady = common(paths);
  return [...new Set(paths.flat().flatMap((path) => (steady.has(path) ? [] : parentOf(path))))];
}

/** Notes the values of a state's Secrets, to keep them out of reports wherever they have been copied. */
export function noteSecrets(secrets: SecretValues, { objects }: EndState): void {
  for (const { object } of objects.values()) if (isSecret(object)) secrets.note(Secret, object);
}

/**
 * `ignore` has paths such as `status.attempts`, each for every kind or after one, and kinds alone. `varying` names the
 * fields whose values were not compared because they are random.
 */
export function compareStates(
  undisturbed: EndState[],
  actual: EndState,
  ignore: readonly string[] = [],
  secrets = new SecretValues(),
): { differences: Difference[]; varying: string[] } {
  for (const state of [...undisturbed, actual]) noteSecrets(secrets, state);
  const views = viewsOf(undisturbed, actual, secrets);
  const [expected, view] = [views.slice(0, -1), views.at(-1)!];
  const differences: Difference[] = [];
  const varying: string[] = [];
  const differ = (where: string, how: string): void =>
    void differences.push({ where: secrets.hide(where), how: secrets.hide(how) });
  /** The first field with each series of random values, and its value in this replay. */
  const firstWith = new Map<string, { where: string; value: unknown }>();

  for (const name of new Set(views.flatMap((each) => [...each.keys()]))) {
    const [kind = ''] = name.split(' ');
    if (ignore.includes(kind)) continue;
    const [runs, leaves] = [expected.flatMap((each) => each.get(name) ?? []), view.get(name)];
    if (runs.length === 0) differ(name, 'should not exist');
    else if (runs.length < expected.length) differ(name, 'exists after only some undisturbed runs');
    else if (!leaves) differ(name, 'is missing');
    if (runs.length < expected.length || !leaves) continue;

    const at = (path: string): string => `${name} ${path.replace(/^\./, '')}`.trim();
    const isIgnored = (path: string): boolean =>
      ignore.some((entry) => isUnder(path, `.${entry.replace(`${kind} `, '')}`));
    const pathsOf = (each: Leaves): string[] => [...each.keys()].filter((path) => !isIgnored(path));
    const loose = looseParents(runs.map(pathsOf));
    // Where the keys are random, their number still tells of an entry that was made twice or not at all.
    for (const parent of loose) {
      const countIn = (each: Leaves): number => pathsOf(each).filter((path) => isUnder(path, parent)).length;
      const [count, usual] = [countIn(leaves), countIn(runs[0]!)];
      if (count !== usual && runs.every((run) => countIn(run) === usual))
        differ(at(parent), `should hold ${usual} ${usual === 1 ? 'value' : 'values'}, not ${count}`);
      varying.push(at(parent));
    }
    for (const path of new Set([runs[0]!, leaves].flatMap(pathsOf))) {
      const [values, value] = [runs.map((run) => run.get(path)), leaves.get(path)];
      if (values.includes(undefined) && loose.some((parent) => isUnder(path, parent))) continue;
      const isHidden =
        kind === 'Secret' && ['.data', '.metadata.annotations'].some((it) => isUnder(path, it));
      const show = (shown: unknown): string => (isHidden ? '***' : shortened(shown, secrets));
      const isRandom = new Set(values).size > 1;
      if (value === undefined)
        differ(at(path), `is missing${isRandom ? '' : `, and should be ${show(values[0])}`}`);
      else if (values[0] === undefined) differ(at(path), `is ${show(value)}, and should not be set`);
      else if (!isRandom && value !== values[0])
        differ(at(path), `is ${show(value)}, not ${show(values[0])}`);
      if (!isRandom || value === undefined) continue;

      varying.push(at(path));
      if (!values.every((each) => typeof each === 'string' && TOKEN.test(each))) continue;
      const first = firstWith.get(String(values)) ?? { where: at(path), value };
      firstWith.set(String(values), first);
      if (first.value !== value) differ(at(path), `should equal ${first.where}`);
    }
  }
  return { differences, varying: varying.map((where) => secrets.hide(where)) };
}

/** Secrets are hidden first, since the rest of one that has been cut would not be found. */
function shortened(value: unknown, secrets: SecretValues): string {
  const text = typeof value === 'string' ? JSON.stringify(secrets.hide(value)) : String(value);
  return text.length > MAX_VALUE_LENGTH ? `${text.slice(0, MAX_VALUE_LENGTH)}…` : text;
}
