// `defineController`, and the checks of a definition. Each error names the option and says how to fix it.
import { inspect } from 'node:util';
import type { KubeObject, Stored } from '../../infra/kube/types.ts';
import { isMapping } from '../../infra/primitives/json.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import type { Index, Reader } from './context.ts';
import type {
  Controller,
  KeyedController,
  ObjectController,
  Permission,
  RemoteOptions,
} from './controller.ts';
import {
  childKinds,
  declaredKind,
  hasOnlyTriggers,
  isKind,
  isSecret,
  kindId,
  liveKinds,
  mirroredKinds,
  ownedSources,
  remoteKinds,
  requestTriggers,
  scheduleTriggers,
  writableKinds,
} from './declarations.ts';
import type { Kind } from './kind.ts';
import { isDnsLabel, isDnsSubdomain } from './names.ts';
import { parseSchedule } from './schedule.ts';
import { guarded } from './secret-metadata.ts';
import type { Source } from './sources.ts';
import type { RequestTrigger, ScheduleTrigger, SignatureOptions } from './triggers.ts';
import { mustBe, type OptionCheck, unknownOption, valuesProblem } from './unknown-option.ts';

type Option = keyof ObjectController | keyof KeyedController;
type UncheckedController = Partial<Record<Option, unknown>>;

const MAX_NAME_LENGTH = 50;
const QUALIFIED_NAME = /^(?:([^/]+)\/)?[A-Za-z0-9](?:[-\w.]{0,61}[A-Za-z0-9])?$/;
/** A Node timer fires at once when its delay is longer. */
const MAX_MILLISECONDS = 2 ** 31 - 1;

/** GitHub sends no larger body. */
const MAX_REQUEST_BYTES = 25 * 2 ** 20;

const functionProblem = mustBe('a function', (value) => typeof value === 'function', show);
const booleanProblem = mustBe('true or false', (value) => typeof value === 'boolean', show);
const countProblem = mustBe(
  'a positive whole number',
  (value) => Number.isSafeInteger(value) && Number(value) > 0,
  show,
);
const durationProblem = mustBe(
  `a positive number of milliseconds up to ${MAX_MILLISECONDS}`,
  (value) => typeof value === 'number' && value > 0 && value <= MAX_MILLISECONDS,
  show,
);
const stringsProblem = mustBe(
  'a list of at least one string',
  (list) => Array.isArray(list) && list.length > 0 && list.every((entry) => typeof entry === 'string'),
  show,
);

const PERMISSION_CHECKS: Record<keyof Permission, OptionCheck> = {
  apiGroups: stringsProblem,
  resources: stringsProblem,
  verbs: stringsProblem,
  resourceNames: stringsProblem,
  clusterWide: booleanProblem,
  namespace: mustBe('the name of a namespace', isDnsLabel, show),
};

const stringProblem = mustBe('a string', (value) => typeof value === 'string', show);
const oneOf = (...choices: string[]): OptionCheck =>
  mustBe(`one of ${choices.join(', ')}`, (value) => choices.includes(value as string), show);

const SCHEDULE_CHECKS: Record<keyof ScheduleTrigger, OptionCheck> = {
  schedule: stringProblem,
  timeZone: stringProblem,
  map: functionProblem,
};

const REQUEST_CHECKS: Record<keyof RequestTrigger, OptionCheck> = {
  request: mustBe('a name of lower-case letters, digits and inner hyphens', isDnsLabel, show),
  // A wrong value may be the secret itself, so it is not shown.
  secret: mustBe("{ env: 'VARIABLE' } or { file: 'PATH' }, since every request must be signed", (value) => {
    const [[source, name] = [], ...others] = isMapping(value) ? Object.entries(value) : [];
    return (source === 'env' || source === 'file') && typeof name === 'string' && name !== '' && !others[0];
  }),
  signature: nested('{ header, algorithm, encoding }', {
    header: mustBe(
      'the name of a header',
      (value) => typeof value === 'string' && /^[\w-]+$/.test(value),
      show,
    ),
    algorithm: oneOf('sha1', 'sha256', 'sha512'),
    encoding: oneOf('hex', 'base64'),
  } satisfies Record<keyof SignatureOptions, OptionCheck>),
  maxBytes: (value, path) =>
    countProblem(value, path) ??
    (Number(value) > MAX_REQUEST_BYTES ? `${path} must be at most 25 MiB.` : undefined),
  map: functionProblem,
};

const CHECKS: Record<Option, OptionCheck> = {
  name: nameProblem,
  for: kindProblem,
  when: functionProblem,
  owns: listOf(ownedProblem),
  watches: listOf(watchProblem),
  triggers: listOf(triggerProblem),
  reads: listOf(kindProblem),
  readsLive: listOf(kindProblem),
  writes: listOf(kindProblem),
  writesLive: listOf(kindProblem),
  indexes: listOf(indexProblem),
  permissions: listOf(permissionProblem),
  hubOnly: booleanProblem,
  remote: nested('{ reads, writes }', {
    reads: listOf(kindProblem),
    writes: listOf(kindProblem),
    permissions: listOf(permissionProblem),
    timeout: durationProblem,
  } satisfies Record<keyof RemoteOptions, OptionCheck>),
  worksFor: functionProblem,
  findings: booleanProblem,
  metrics: listOf(mustBe('a metric', (metric) => isMapping(metric) && typeof metric.name === 'string', show)),
  settings: settingsProblem,
  concurrency: countProblem,
  timeout: durationProblem,
  backoff: backoffProblem,
  maxSharedBytes: countProblem,
  dedicated: booleanProblem,
  checkSetup: functionProblem,
  standardStatus: booleanProblem,
  reconcile: functionProblem,
  finalize: functionProblem,
  finalizer: finalizerProblem,
};

/** Checks a controller's definition, and throws a `TypeError` that says how to fix a wrong one. */
export function defineController<T extends KubeObject>(definition: ObjectController<T>): ObjectController<T>;
export function defineController(definition: KeyedController): KeyedController;
export function defineController(definition: Controller): Controller {
  checkDefinition(definition);
  return definition;
}

/** Throws a `TypeError` that says how to fix the first mistake. It checks types too, for plain JavaScript. */
export function checkDefinition(controller: Controller): void {
  if (!isMapping(controller)) {
    throw new TypeError(`A controller is an object with name and reconcile, not ${show(controller)}.`);
  }
  const problem =
    unknownOption(controller, Object.keys(CHECKS)) ??
    valuesProblem(controller, CHECKS, { required: ['name'] }) ??
    formProblem(controller) ??
    triggersProblem(controller) ??
    kindsProblem(controller) ??
    modifiersProblem(controller) ??
    secretsProblem(controller);
  if (problem) throw new TypeError(`Controller ${show(controller.name)}: ${problem}`);
}

function formProblem(definition: UncheckedController): string | undefined {
  if (!definition.reconcile) return 'reconcile is missing. Add `async reconcile(object, ctx) { ... }`.';
  if (definition.finalizer && !definition.finalize)
    return 'finalizer needs `finalize`. Add it, or remove the name.';
  if (definition.for) return undefined;
  if (definition.owns !== undefined) {
    return 'owns needs `for`, the kind of the owner. Add it, or list the kinds in `writes`.';
  }
  const needsObject = (['finalize', 'when', 'standardStatus'] as const).find(
    (option) => definition[option] !== undefined,
  );
  if (needsObject) return `${needsObject} applies to the objects of \`for\`. Add \`for\`, or remove it.`;
  if ([definition.watches, definition.triggers].some((list) => Array.isArray(list) && list.length > 0))
    return undefined;
  return 'nothing would run it. Add `for: Kind`, `watches: [on(Kind, { map })]` or `triggers`.';
}

function triggersProblem(controller: Controller): string | undefined {
  const unmapped =
    controller.for && scheduleTriggers(controller).find((trigger) => trigger.map === undefined);
  if (unmapped) {
    return `the schedule ${show(unmapped.schedule)} has no map to name the objects that it runs. Add one.`;
  }
  if (controller.findings && hasOnlyTriggers(controller)) {
    return 'findings need `for` or `watches`, by which they are published again after a loss of Redis.';
  }
  const names = requestTriggers(controller).map(({ request }) => request);
  const repeated = names.find((name, position) => names.indexOf(name) < position);
  return repeated && `two triggers are named "${repeated}". Rename one.`;
}

function kindsProblem(controller: Controller): string | undefined {
  const mirrored = new Set(mirroredKinds(controller).map(kindId));
  const unstored = [...mirroredKinds(controller), ...(controller.readsLive ?? [])].find(
    (kind) => kind.unstored,
  );
  if (unstored)
    return `${unstored.kind} is not stored, so it can be neither watched nor read. List it in \`writesLive\`.`;
  const both = liveKinds(controller).find((kind) => mirrored.has(kindId(kind)));
  if (both) {
    return controller.writesLive?.includes(both)
      ? `${both.kind} is in writesLive, but another option mirrors it. Move it to \`writes\`.`
      : `${both.kind} is in readsLive, but another option mirrors it. Remove it from readsLive, and pass { live: true } to a read.`;
  }
  const unownable = ownedSources(controller).find(({ kind }) => !kind.namespaced)?.kind;
  if (controller.for?.namespaced && unownable) {
    return `a namespaced ${controller.for.kind} cannot own a cluster-scoped ${unownable.kind}. List it in \`writes\`, as pruning(${unownable.kind}) if it is to go with its owner.`;
  }
  const indexes = controller.indexes ?? [];
  const repeated = indexes.find(({ kind, name }, position) =>
    indexes.slice(0, position).some((other) => other.name === name && kindId(other.kind) === kindId(kind)),
  );
  return repeated && `${repeated.kind.kind} has two indexes named "${repeated.name}". Rename or remove one.`;
}

/** Finds a modifier that would have no effect where it stands, or could not work. */
function modifiersProblem(controller: Controller): string | undefined {
  const children = controller.for ? childKinds(controller).map(kindId) : [];
  const local = [...mirroredKinds(controller), ...liveKinds(controller)];
  const misplaced = local.find((kind) => kind.prunes && !children.includes(kindId(kind)));
  const unprunable = misplaced ?? remoteKinds(controller).find(({ prunes }) => prunes);
  if (unprunable)
    return `pruning(${unprunable.kind}) works only in \`owns\` or \`writes\` of a controller with \`for\`.`;
  const undeletable = childKinds(controller).find(
    ({ prunes, verbs }) => prunes && verbs?.includes('delete') === false,
  );
  if (undeletable) return `pruning(${undeletable.kind}) deletes objects. Add 'delete' to allowing.`;
  const written = writableKinds(controller).map(kindId);
  const unwritten = local.find((kind) => kind.verbs && !written.includes(kindId(kind)));
  return unwritten && `allowing(${unwritten.kind}) is only read. List it in \`writes\` or \`writesLive\`.`;
}

/**
 * Calls each map and index of Secrets with an empty Secret, to find one that reads what the mirror does not hold.
 * Predicates are not tried, because a `when` that throws lets the update through and so loses nothing.
 */
function secretsProblem(controller: Controller): string | undefined {
  const never = (): Promise<never> => new Promise(() => {});
  const mirror: Reader = {
    cluster: { name: '', tenant: '', labels: {} },
    namespaces: undefined,
    get: never,
    list: never,
    find: never,
  };
  const metadata = { name: 'example', namespace: 'default', uid: '', resourceVersion: '', labels: {} };
  let problem: string | undefined;
  function attempt(path: string, kind: Kind, call: (secret: Stored) => unknown): void {
    if (!isSecret(kind)) return;
    const empty = { apiVersion: kind.apiVersion, kind: kind.kind, metadata };
    const secret = guarded(
      declaredKind(controller, kind)!,
      empty,
      ({ message }) => (problem ??= `${path} ${message}`),
    );
    new Promise((resolve) => resolve(call(secret))).catch(() => {});
  }
  controller.watches?.forEach((source, i) =>
    attempt(`watches[${i}].map`, source.kind, (secret) => source.map!(secret, mirror)),
  );
  controller.indexes?.forEach((index, i) =>
    attempt(`indexes[${i}]`, index.kind, (secret) => index.values(secret)),
  );
  return problem;
}

function nameProblem(name: unknown): string | undefined {
  if (isDnsLabel(name) && name.length <= MAX_NAME_LENGTH) return undefined;
  return `name must be at most ${MAX_NAME_LENGTH} lower-case letters, digits and inner hyphens, such as "website".`;
}

function finalizerProblem(value: unknown, path: string): string | undefined {
  // Kubernetes prefers a prefix, but operators of long standing have none.
  const [, prefix] = (typeof value === 'string' && QUALIFIED_NAME.exec(value)) || [undefined, ''];
  if (prefix === undefined || isDnsSubdomain(prefix)) return undefined;
  return `${path} must be a name such as "example.com/clean-up", not ${show(value)}.`;
}

function kindProblem(value: unknown, path: string): string | undefined {
  if (isKind(value)) return undefined;
  if (isMapping(value) && isKind(value.kind)) return `${path} takes the kind itself: ${value.kind.kind}.`;
  return `${path} is not a kind but ${show(value)}. Import a built-in kind from 'longshore', or make one with defineResource or defineKind.`;
}

function sourceProblem(value: unknown, path: string): string | undefined {
  if (!isMapping(value) || typeof value.kind === 'string') return kindProblem(value, path);
  const checks: Record<keyof Source, OptionCheck> = {
    kind: kindProblem,
    map: functionProblem,
    when: functionProblem,
  };
  return kindProblem(value.kind, `${path}.kind`) ?? nested('a source', checks)(value, path);
}

function watchProblem(value: unknown, path: string): string | undefined {
  const source = isKind(value) ? { kind: value } : value;
  const problem = sourceProblem(source, path);
  if (problem) return problem;
  if ((source as Source).map !== undefined) return undefined;
  const { kind } = (source as Source).kind;
  return `${path} has no map to name the keys that a ${kind} runs. Write on(${kind}, { map }), or list ${kind} in \`reads\`.`;
}

function triggerProblem(value: unknown, path: string): string | undefined {
  if (isMapping(value) && 'request' in value)
    return nested('a trigger', REQUEST_CHECKS, ['request', 'secret', 'map'])(value, path);
  if (!isMapping(value) || !('schedule' in value))
    return `${path} is not a trigger. Make one with onSchedule or onRequest.`;
  const problem = nested('a trigger', SCHEDULE_CHECKS, ['schedule'])(value, path);
  try {
    if (!problem) parseSchedule(value.schedule as string, value.timeZone as string | undefined);
    return problem;
  } catch (error) {
    return `${path}: ${messageOf(error)}`;
  }
}

function ownedProblem(value: unknown, path: string): string | undefined {
  if (isKind(value)) return undefined;
  const problem = sourceProblem(value, path);
  if (problem || (value as Source).map === undefined) return problem;
  return `${path} has a map, but an owned object always runs its owner. Remove the map, or move the entry to \`watches\`.`;
}

function indexProblem(value: unknown, path: string): string | undefined {
  if (!isMapping(value) || typeof value.values !== 'function') {
    return `${path} is not an index. Make one with defineIndex(kind, name, values).`;
  }
  const { kind, name } = value as Partial<Record<keyof Index, unknown>>;
  if (typeof name !== 'string' || !/^[A-Za-z][\w-]{0,62}$/.test(name)) {
    return `${path}: the name ${show(name)} must be one word of at most 63 letters, digits, "-" and "_" that starts with a letter.`;
  }
  return kindProblem(kind, `${path}.kind`);
}

function permissionProblem(value: unknown, path: string): string | undefined {
  const { namespace, clusterWide, resourceNames } = (value ?? {}) as Partial<Permission>;
  if (Array.isArray(resourceNames) && resourceNames.length === 0) {
    return `${path}.resourceNames is empty, which Kubernetes reads as every name. Leave out resourceNames for all, or the permission for none.`;
  }
  if (namespace !== undefined && clusterWide)
    return `${path} has both namespace and clusterWide. Remove one.`;
  const required = ['apiGroups', 'resources', 'verbs'];
  return nested('{ apiGroups, resources, verbs }', PERMISSION_CHECKS, required)(value, path);
}

function settingsProblem(value: unknown, path: string): string | undefined {
  try {
    JSON.stringify(value);
    return undefined;
  } catch (error) {
    return `${path} must be JSON: ${messageOf(error)}`;
  }
}

function backoffProblem(value: unknown, path: string): string | undefined {
  const checks = { initial: durationProblem, max: durationProblem };
  const problem = nested('{ initial, max }, in milliseconds', checks)(value, path);
  if (problem) return problem;
  const { initial = 0, max = Infinity } = value as NonNullable<Controller['backoff']>;
  return initial > max ? `${path}.initial must not exceed ${path}.max.` : undefined;
}

function listOf(check: OptionCheck): OptionCheck {
  return (value, path) =>
    Array.isArray(value)
      ? Array.from(value, (entry, position) => check(entry, `${path}[${position}]`)).find(Boolean)
      : `${path} must be an array. Write ${path}: [ ... ].`;
}

/** Checks an option whose value has options of its own. `shape` says in a message what that value looks like. */
function nested(shape: string, checks: Record<string, OptionCheck>, required: string[] = []): OptionCheck {
  return (value, path) => {
    if (!isMapping(value)) return `${path} must be ${shape}, not ${show(value)}.`;
    const unknown = unknownOption(value, Object.keys(checks));
    return unknown ? `${path}: ${unknown}` : valuesProblem(value, checks, { prefix: `${path}.`, required });
  };
}

function show(value: unknown): string {
  return typeof value === 'string'
    ? JSON.stringify(value)
    : inspect(value, { depth: 0, breakLength: Infinity });
}
