// Makes up for the webhooks that a member lacks, or lacked when an object was written. Before each reconcile there, the
// kind's own `mutate` and `validate` are called on the stored object. The function gets it with its defaults, which are
// not stored, and an object that is refused is not reconciled.
//
// The hooks cannot be told who wrote the object or what it was before. So where they object, the member is asked whether
// its webhooks saw the last write, and if they did, their verdict stands. An object that passes costs no request.
// Nor is a generation judged once it has been reconciled, so a new rule, or one about the time, stalls nothing that runs.
import { isDeepStrictEqual } from 'node:util';
import { getObject, unlessForbidden } from '../../infra/kube/reads.ts';
import type { KubeClient, Stored } from '../../infra/kube/types.ts';
import { asSent, fieldOf } from '../../infra/primitives/json.ts';
import { unlessAborted } from '../../infra/primitives/waiting.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import type { Member } from '../model/cluster.ts';
import { memberConfigurationName, reviewingSince } from '../model/member-webhooks.ts';
import { FINALIZER_MANAGER, project } from '../model/projection.ts';
import { resourceName } from '../sdk/admission-checks.ts';
import { MutatingWebhookConfiguration, ValidatingWebhookConfiguration } from '../sdk/builtin.ts';
import type { Condition } from '../sdk/context.ts';
import { TerminalError } from '../sdk/errors.ts';
import type { AdmissionContext, VersionHooks } from '../sdk/hooks.ts';
import { defineKind, type Kind } from '../sdk/kind.ts';
import { isResource, type Resource } from '../sdk/resource.ts';
import type { RunRequest } from './context.ts';
import { memberAccountOf } from './member-account.ts';

/** Begins every failure of a review, by which `Ready` tells it from a function's. */
const UNREVIEWED = 'No webhook has reviewed this';
const DEFAULT_TIMEOUT_MS = 5000;
/** The runs of one member within this time share one look at its configurations. */
const SHARED_MS = 1000;

/** By the name of each webhook, since when it has reviewed the member's writes. */
type Registered = Map<string, string>;

const lookups = new WeakMap<KubeClient, { at: number; registered: Promise<Registered> }>();

/** The object for the function. Throws a `TerminalError` if the hooks of its kind refuse it. */
export async function admitted(
  request: RunRequest,
  kind: Kind,
  object: Stored,
  isFinalizing: boolean,
): Promise<Stored> {
  if (!isResource(kind) || request.cluster.client === request.fleet.home.client) return object;
  const [storage] = kind.hooks as [VersionHooks];
  if (!storage.mutate && !storage.validate) return object;
  const isJudged = !isFinalizing && !wasReconciled(object);
  try {
    return await reviewed(request, kind, object, isJudged);
  } catch (error) {
    if (isFinalizing) return object;
    if (!isJudged) throw error;
    const message = (outcome: string): string =>
      `${UNREVIEWED} ${kind.kind}, and ${outcome}: ${messageOf(error)}`;
    throw error instanceof TerminalError
      ? new TerminalError(message('it is invalid'), { reason: error.reason })
      : new Error(message('its review failed'), { cause: error });
  }
}

/** Whether this generation has been handed to a function, with whatever result. */
function wasReconciled(object: Stored): boolean {
  const { conditions } = (fieldOf(object, 'status') ?? {}) as { conditions?: Partial<Condition>[] };
  const ready = Array.isArray(conditions) ? conditions.find(({ type }) => type === 'Ready') : undefined;
  if (!ready?.observedGeneration || ready.message?.includes(UNREVIEWED)) return false;
  return ready.observedGeneration === object.metadata.generation;
}

/** The object with its defaults. Unless it `isJudged`, no hook can refuse it. */
async function reviewed(
  request: RunRequest,
  kind: Resource,
  object: Stored,
  isJudged: boolean,
): Promise<Stored> {
  const { cluster, signal } = request;
  const [storage] = kind.hooks as [VersionHooks];
  const { group, plural, namespaced } = kind;
  const storageKind = defineKind({ group, plural, namespaced, kind: kind.kind, version: storage.version });
  const readWhole = (): Promise<Stored | undefined> => request.live(signal).get(storageKind, object.metadata);
  const isWhole = kind.version === storage.version && kind.dropped.length === 0 && !kind.metadataOnly;
  const whole = isWhole ? object : await readWhole();
  if (!whole) return object;

  async function sawLastWrite(): Promise<boolean> {
    const registered = await unlessAborted(registeredIn(cluster), signal);
    const verbs = (['mutate', 'validate'] as const).filter((verb) => storage[verb]);
    const times = verbs.map((verb) => registered.get(`${verb}.${storage.version}.${resourceName(kind)}`));
    const isLater = (time = ''): boolean => times.every((since) => since !== undefined && time > since);
    if (times.includes(undefined)) return false;
    return isLater(object.metadata.creationTimestamp) || writeTimes(await readWhole()).some(isLater);
  }

  let mutated: Stored;
  try {
    mutated = await review(request, isJudged ? storage : { ...storage, validate: undefined }, whole);
  } catch (error) {
    const isIgnored = !(error instanceof TerminalError) && storage.admission?.failurePolicy === 'Ignore';
    if (!isJudged || isIgnored || (await sawLastWrite())) return object;
    throw error;
  }
  // The defaults are in the storage version's fields, which mean nothing in a version that is converted.
  const isConverted = kind.hooks.some(({ version, convert }) => version === kind.version && convert);
  if (isConverted || isDeepStrictEqual(mutated, whole) || (await sawLastWrite())) return object;
  return project({ ...mutated, apiVersion: object.apiVersion }, { kind });
}

/** Calls the hooks as for a dry run by an unknown user. */
async function review(request: RunRequest, hooks: VersionHooks, object: Stored): Promise<Stored> {
  const { cluster, log } = request;
  const { failurePolicy, timeout = DEFAULT_TIMEOUT_MS } = hooks.admission ?? {};
  // Under `Ignore`, the kind's author expects unreviewed objects, and may tolerate the faults of one that is stored.
  const old = failurePolicy === 'Ignore' ? asSent(object) : undefined;
  const signal = AbortSignal.timeout(timeout);
  const ctx: AdmissionContext = {
    cluster: { ...cluster.ref, labels: { ...cluster.labels } },
    operation: old ? 'UPDATE' : 'CREATE',
    old,
    user: { username: 'system:anonymous', groups: ['system:unauthenticated'], extra: {} },
    dryRun: true,
    warn() {},
    log,
    signal,
  };
  async function callHooks(): Promise<Stored> {
    const draft = asSent(object);
    const mutated = asSent((await hooks.mutate?.(draft, ctx)) ?? draft) as Stored;
    const problems = (await hooks.validate?.(asSent(mutated), ctx)) ?? [];
    if (problems.length === 0) return mutated;
    const lines = problems.map(({ field, message }) => (field ? `${field}: ${message}` : message));
    throw new TerminalError(lines.join('; '));
  }
  return unlessAborted(callHooks(), signal, request.signal);
}

/** When each writer last changed the object, except in the ways that no webhook hears of. */
function writeTimes(object: Stored | undefined): (string | undefined)[] {
  return (object?.metadata.managedFields ?? [])
    .filter(({ subresource, manager }) => !subresource && !manager?.endsWith(FINALIZER_MANAGER))
    .map((entry) => (entry as { time?: string }).time);
}

function registeredIn(member: Member): Promise<Registered> {
  const known = lookups.get(member.client);
  if (known && performance.now() - known.at < SHARED_MS) return known.registered;
  const registered = readRegistered(member);
  lookups.set(member.client, { at: performance.now(), registered });
  return registered;
}

async function readRegistered(member: Member): Promise<Registered> {
  const name = memberConfigurationName(await memberAccountOf(member));
  const configurations = await Promise.all([
    getObject(member.client, MutatingWebhookConfiguration, { name }).catch(unlessForbidden),
    getObject(member.client, ValidatingWebhookConfiguration, { name }).catch(unlessForbidden),
  ]);
  return new Map(configurations.flatMap((each) => (each ? [...reviewingSince(each)] : [])));
}
