// Follows the Functions in the hub's system namespace, and decides which of their versions this process runs. Every
// process decides by itself, from the objects alone, so one that starts later comes to the same result.
//
// A function stays as it is until all that its new spec needs has been loaded or has failed. In place of a current
// version that has failed, the latest good one of its history runs. While the hub cannot be read, nothing changes.
import { setMaxListeners } from 'node:events';
import { isDeepStrictEqual } from 'node:util';
import { Informer } from '../../../infra/kube/informer.ts';
import type { Stored } from '../../../infra/kube/types.ts';
import { abridged, messageOf } from '../../../infra/telemetry/message.ts';
import { deployedRule, ruleLabels } from '../../fleet/enablement.ts';
import type { InstallationIdentity } from '../../manifests/admission.ts';
import { admissionsOf, type Definition, resourcesOf } from '../../manifests/crds.ts';
import { DeployedFunction, isFor, LONGEST_MESSAGE, shortDigest, digestsOf } from '../../model/deployed.ts';
import {
  type Deployment,
  type Deployments,
  type FunctionVersion,
  versionsOf,
} from '../../model/functions.ts';
import { memberKinds } from '../../model/member-kinds.ts';
import type { LoadedController, Runtime } from '../../model/runtime.ts';
import { checkMetrics } from '../../model/samples.ts';
import { type LabelSelector, matchesSelector, selectorProblem } from '../../sdk/selector.ts';
import type { Bundles, BundleSource, BundleState } from './bundles.ts';

type FunctionObject = Stored<DeployedFunction>;

export interface DeploymentOptions
  extends InstallationIdentity, Pick<Runtime, 'fleet' | 'log' | 'controllers'> {
  /** The image's. */
  definitions: readonly Definition[];
  enable: ReadonlyMap<string, LabelSelector> | undefined;
  /** Called when the first Function is seen, so that a process without any never imports what loads them. */
  openBundles(): Promise<Bundles>;
}

/** What a function has, and no other may. */
interface Holding {
  owner: string;
  controllers: LoadedController[];
  webhooks: readonly Definition[];
}

/** It starts as it is made. */
export class LiveDeployments implements Deployments {
  all: readonly Deployment[] = [];
  private isKnown = false;
  /** Why a bundle that is needed cannot be read. */
  private outage: string | undefined;
  private objects = new Map<string, FunctionObject>();
  private reserved: string[] = [];
  private bundles: Bundles | undefined;
  /** The bundles that the last update asked for, and that the one under way has so far. */
  private asked = new Set<BundleState>();
  private retry: NodeJS.Timeout | undefined;
  private readonly listeners = new Set<() => void>();
  private readonly closing = new AbortController();
  private readonly informer: Informer<FunctionObject>;
  private readonly source: BundleSource;

  constructor(private readonly options: DeploymentOptions) {
    const { fleet, systemNamespace: namespace, serviceAccount, log } = options;
    const [{ client }, { signal }] = [fleet.home, this.closing];
    setMaxListeners(0, signal);
    const onChange = (): void => this.update();
    this.source = { client, namespace, signal, onChange };
    this.informer = new Informer({
      client,
      collection: { type: DeployedFunction, namespace, signal },
      title: 'the deployed functions',
      isOptional: true,
      transform: (object) =>
        isFor(object, serviceAccount) && !object.metadata.deletionTimestamp ? object : undefined,
      onChange,
      onOutage: (problem) => {
        if (problem && this.all.length > 0)
          log.warn({ problem }, 'The functions stay as they were last known');
      },
    });
  }

  get unknown(): string | undefined {
    return this.isKnown
      ? undefined
      : (this.outage ?? this.informer.unready ?? 'loading the deployed functions');
  }

  unready(): string | undefined {
    return this.outage || this.informer.problem ? undefined : this.unknown;
  }

  objectOf(name: string): FunctionObject | undefined {
    return this.objects.get(name);
  }

  subscribe(listener: () => void): () => void {
    this.listeners.add(listener);
    return () => this.listeners.delete(listener);
  }

  reserve(controllers: string[]): void {
    if (isDeepStrictEqual(controllers, this.reserved)) return;
    this.reserved = controllers;
    this.update();
  }

  close(): void {
    this.closing.abort();
    clearTimeout(this.retry);
  }

  private update(): void {
    const { informer } = this;
    // An installation without the CRD, or the right to read it, has no deployed functions.
    if (this.closing.signal.aborted || (informer.unready && !informer.isForbidden && !informer.isMissing))
      return;
    const objects = informer.values().sort((a, b) => (ageOrder(a) < ageOrder(b) ? -1 : 1));
    if (objects.length > 0 && !this.bundles) {
      void this.options.openBundles().then((bundles) => {
        this.bundles = bundles;
        this.update();
      });
      return;
    }
    this.objects = new Map(objects.map((object) => [object.metadata.name, object]));
    this.asked = new Set();
    const decided = this.decideAll(objects);
    this.bundles?.keepOnly(this.asked);
    this.outage = [...this.asked].find(({ outage, error }) => outage && !error)?.outage;
    this.retryWhenDue();
    if (!this.isKnown && decided.includes(undefined)) return;

    const before = this.all;
    const all = decided.filter((each) => each !== undefined);
    if (this.isKnown && all.length === before.length && all.every((each, i) => each === before[i])) return;
    [this.all, this.isKnown] = [all, true];
    this.logChanges(before);
    const controllers = all.flatMap(versionsOf).flatMap((version) => version.controllers);
    this.options.fleet.setDeployedKinds?.(memberKinds(controllers));
    for (const listener of this.listeners) listener();
    // This lets go of the versions that were replaced.
    this.update();
  }

  /**
   * What the status shows as running is held from the start, so a new version cannot take a name from another function.
   * While this process has yet to load one of those, it cannot know their names, and so changes nothing.
   */
  private decideAll(objects: FunctionObject[]): (Deployment | undefined)[] {
    const holdings = new Map<string, FunctionVersion[]>();
    let isBehind = false;
    for (const { metadata, spec, status } of objects) {
      const named = digestsOf(spec);
      const running = status?.versions?.filter(({ state }) => state === 'Running') ?? [];
      // The status only orders the versions. It is the spec that names code.
      const states = running.flatMap(({ digest }) =>
        named.includes(digest) ? this.ask(metadata.name, digest) : [],
      );
      isBehind ||= states.some(({ versions, error }) => !versions && !error);
      holdings.set(
        metadata.name,
        running.flatMap(({ digest }) => this.bundles!.peek(metadata.name, digest) ?? []),
      );
    }
    return objects.map((object) => {
      const { name } = object.metadata;
      const { controllers, definitions } = this.options;
      holdings.delete(name);
      const others = [...holdings].flatMap(([other, versions]) =>
        versions.map((version) => ({ ...version, owner: `the function ${other}` })),
      );
      const before = this.all.find((each) => each.name === name);
      // They stay loaded for as long as they may have to go on.
      for (const { digest } of before ? versionsOf(before) : []) this.ask(name, digest);
      const next = this.decide(object, before, [
        { owner: 'the image', controllers, webhooks: definitions },
        ...others,
      ]);
      const deployment = next && !isBehind && !(before && isSame(before, next)) ? next : before;
      // An observer has its original's name once it is promoted.
      const held = deployment ? versionsOf(deployment) : [];
      holdings.set(
        name,
        held.flatMap(({ digest }) => this.bundles!.peek(name, digest) ?? []),
      );
      return deployment;
    });
  }

  /** Undefined while a bundle is awaited. */
  private decide(
    object: FunctionObject,
    before: Deployment | undefined,
    others: Holding[],
  ): Deployment | undefined {
    const { spec, metadata } = object;
    const { name } = metadata;
    const errors = new Map<string, string>();
    let isAwaited = false;
    const usable = (digest: string): BundleState['versions'] => {
      const { versions, error } = this.ask(name, digest);
      const problem = versions ? this.clashOf(versions.active, others) : error;
      if (problem) errors.set(digest, problem);
      else if (!versions) isAwaited = true;
      return problem ? undefined : versions;
    };

    let main: FunctionVersion | undefined;
    // A Function that is written by hand may have no history.
    const fallbacks = [...(spec.history ?? []), ...(before?.main ? [before.main.digest] : [])];
    for (const digest of spec.current ? [spec.current, ...fallbacks] : []) {
      main = usable(digest)?.active;
      if (main || isAwaited) break;
    }
    const { digest, mode, clusters = {} } = spec.candidate ?? {};
    const invalid = selectorProblem(clusters);
    if (invalid) errors.set(digest!, `its selector is invalid: ${invalid}`);
    const candidate =
      digest && !invalid ? usable(digest)?.[mode === 'active' ? 'active' : 'observing'] : undefined;
    if (isAwaited) return undefined;
    const rule = deployedRule(this.options.enable, name);
    return {
      name,
      spec,
      main,
      candidate,
      errors,
      ...placement(rule, digest ? clusters : undefined, invalid),
    };
  }

  private ask(name: string, digest: string): BundleState {
    const state = this.bundles!.get(name, digest, this.source);
    this.asked.add(state);
    return state;
  }

  private clashOf(version: FunctionVersion, others: Holding[]): string | undefined {
    const names = version.controllers.map(({ controller }) => controller.name);
    for (const { owner, controllers, webhooks } of others) {
      const taken = controllers.find(({ controller }) => names.includes(controller.name));
      if (taken) return `${owner} has a controller named "${taken.controller.name}" already`;
      try {
        checkMetrics([...controllers, ...version.controllers].map(({ controller }) => controller));
        if (version.webhooks.length === 0) continue;
        admissionsOf([...webhooks, ...version.webhooks]);
        resourcesOf([...webhooks, ...version.webhooks]);
      } catch (error) {
        return abridged(`it clashes with ${owner}: ${messageOf(error)}`, LONGEST_MESSAGE);
      }
    }
    const reserved = names.find((name) => this.reserved.includes(name));
    return reserved && `the image has a controller named "${reserved}" already`;
  }

  private retryWhenDue(): void {
    clearTimeout(this.retry);
    const dueAt = Math.min(...[...this.asked].map(({ loadsAt }) => loadsAt));
    if (Number.isFinite(dueAt)) this.retry = setTimeout(this.source.onChange, dueAt - performance.now() + 1);
  }

  private logChanges(before: readonly Deployment[]): void {
    const { log } = this.options;
    for (const { name } of before)
      if (!this.objects.has(name)) log.info({ function: name }, 'A function is removed');
    for (const { name, main, candidate, errors } of this.all.filter((each) => !before.includes(each))) {
      const earlier = before.find((each) => each.name === name);
      for (const [digest, error] of errors) {
        if (earlier?.errors.get(digest) === error) continue;
        log.error(
          { function: name, version: shortDigest(digest), error },
          'A version of a function cannot be loaded',
        );
      }
      if (earlier?.main === main && earlier?.candidate === candidate) continue;
      const [version, tried] = [main, candidate].map((each) => each && shortDigest(each.digest));
      log.info({ function: name, version, candidate: tried }, 'A function is loaded');
    }
  }
}

const ageOrder = ({ metadata }: FunctionObject): string => `${metadata.creationTimestamp} ${metadata.name}`;

function isSame(a: Deployment, b: Deployment): boolean {
  return (
    a.main === b.main &&
    a.candidate === b.candidate &&
    isDeepStrictEqual([a.spec, a.errors], [b.spec, b.errors])
  );
}

/** It is made apart from `decide`, whose closures would keep each deployment's predecessor alive. */
function placement(
  rule: LabelSelector,
  candidate: LabelSelector | undefined,
  invalid: string | undefined,
): Pick<Deployment, 'isEnabledIn' | 'triesCandidateIn'> {
  return {
    isEnabledIn: (member) => matchesSelector(rule, ruleLabels(member)),
    // The error of a selector that cannot be read concerns every cluster.
    triesCandidateIn: (member) =>
      candidate !== undefined && (invalid !== undefined || matchesSelector(candidate, ruleLabels(member))),
  };
}
