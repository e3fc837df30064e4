// The functions that a process has at this moment, and which of them run in a member. Those of the image are fixed.
// Deployed ones come and go, and each member has its own choice of their versions.
import type { Stored } from '../../infra/kube/types.ts';
import type { Controller } from '../sdk/controller.ts';
import type { Admission } from '../sdk/hooks.ts';
import type { Resource } from '../sdk/resource.ts';
import { type Fleet, type Member, refText } from './cluster.ts';
import type { DeployedFunction, FunctionSpec, ProblemStatus, VersionStatus } from './deployed.ts';
import { actsAsHub, runsIn } from './grants.ts';

export interface LoadedController {
  controller: Controller;
  /** A digest of its code and settings: equal in processes that run the same function. */
  version: string;
  /** The name of its Function, unless it is part of the image. */
  deployedAs?: string;
  /** The bundled function or the module's file that it comes from, if it is part of the image. */
  origin?: string;
}

/** A loaded bundle. It is the same object for as long as it is in use, and so are its controllers. */
export interface FunctionVersion {
  digest: string;
  /** Whether it runs beside the version that writes. Its controllers are then observers: see observers.ts. */
  observes: boolean;
  controllers: LoadedController[];
  /** Those of its definitions that bring webhooks. An observing version has neither these nor resources. */
  webhooks: (Controller | Admission | Resource)[];
  resources: Resource[];
}

/** What this process has made of one Function. */
export interface Deployment {
  name: string;
  /** Behind the object's while a version is being loaded. */
  spec: FunctionSpec;
  /** The current version, or the last good one if that has an error. */
  main: FunctionVersion | undefined;
  candidate: FunctionVersion | undefined;
  /** Why a version cannot be loaded, by digest. */
  errors: ReadonlyMap<string, string>;
  /** Whether `--enable` lets it run in a member. */
  isEnabledIn(member: Member): boolean;
  /** Whether the spec has a candidate for a member. */
  triesCandidateIn(member: Member): boolean;
}

/** The deployed functions, which a process follows in the hub. */
export interface Deployments {
  /** Each change makes a new array. */
  readonly all: readonly Deployment[];
  /** Why `all` may lack functions. Until it is undefined, which is for good, a function's absence means nothing. */
  readonly unknown: string | undefined;
  /** As `unknown`, but not while the hub is out of reach, when the image's functions should not wait. */
  unready(): string | undefined;
  /** A Function as it was last heard of, with its status. */
  objectOf(name: string): Stored<DeployedFunction> | undefined;
  /** Calls the listener synchronously after `all` or `unknown` has changed. Returns a function that ends this. */
  subscribe(listener: () => void): () => void;
  /** Names the controllers in other processes' images, whose lanes no deployed function may take. */
  reserve(controllers: string[]): void;
  close(): void;
}

export interface Functions {
  /** Those of the image. */
  controllers: LoadedController[];
  /** Undefined in a process that takes no deployed functions. */
  deployed?: Deployments | undefined;
}

export function digestsToRun({ current, candidate }: FunctionSpec): string[] {
  return [current, candidate?.digest].filter((each) => each !== undefined);
}

export function versionsOf({ main, candidate }: Deployment): FunctionVersion[] {
  return [main ?? [], candidate ?? []].flat();
}

/** The version that writes in a member, and then the one that observes. Either may be absent. */
export function versionsIn(deployment: Deployment, member: Member): FunctionVersion[] {
  const { main, candidate } = deployment;
  if (!deployment.isEnabledIn(member)) return [];
  if (!candidate || !deployment.triesCandidateIn(member)) return main ? [main] : [];
  return candidate.observes ? versionsOf(deployment) : [candidate];
}

/** The versions that the spec asks for in a member, whether or not they can be loaded. */
export function digestsWantedIn(deployment: Deployment, member: Member): string[] {
  const { current, candidate } = deployment.spec;
  if (!deployment.isEnabledIn(member)) return [];
  const tried = deployment.triesCandidateIn(member) ? candidate : undefined;
  const isReplaced = tried?.mode === 'active' && deployment.candidate;
  return [isReplaced ? undefined : current, tried?.digest].filter((digest) => digest !== undefined);
}

/** A version of a deployed function, as its status and the API both show it. */
export interface VersionStanding extends Pick<VersionStatus, 'digest' | 'role' | 'state' | 'error'> {
  /** None if it has failed. */
  controllers: LoadedController[];
  /** Where it runs or, if it has failed, where it should. */
  members: Member[];
}

/** The versions of a function among some members. `errorOf` says why one cannot be loaded. */
export function standingsOf(
  fleet: Fleet,
  deployment: Deployment,
  members: readonly Member[],
  errorOf: (digest: string) => string | undefined,
): VersionStanding[] {
  const { spec, main, candidate } = deployment;
  const roles = [
    ['current', spec.current, main],
    ['previous', main?.digest === spec.current ? undefined : main?.digest, main],
    ['candidate', spec.candidate?.digest, candidate],
  ] as const;
  return roles.flatMap(([role, digest, version]): VersionStanding | [] => {
    if (!digest) return [];
    const error = errorOf(digest);
    if (error) {
      const wanting = members.filter((member) => digestsWantedIn(deployment, member).includes(digest));
      return { digest, role, state: 'Failed', error, controllers: [], members: wanting };
    }
    const controllers = version?.controllers ?? [];
    const running = members.filter(
      (member) =>
        version &&
        versionsIn(deployment, member).includes(version) &&
        (controllers.length === 0 || controllersOfVersion(fleet, version, member).length > 0),
    );
    return {
      digest,
      role,
      state: version?.observes ? 'Observing' : 'Running',
      controllers,
      members: running,
    };
  });
}

/** Why this process cannot load a version, or else why the status says that another cannot. */
export function loadErrorOf(
  deployed: Deployments,
  { name, errors }: Deployment,
  digest: string,
): string | undefined {
  const reported = deployed.objectOf(name)?.status?.versions?.find((version) => version.digest === digest);
  return errors.get(digest) ?? reported?.error;
}

/**
 * What keeps a deployed function from running in a member as its spec asks. It is fit for the tenant to read. The status
 * names only the first clusters of a problem, so `shortfallsOf` is asked about a member that may be among the rest.
 */
export function functionProblemIn(
  { deployed }: Functions,
  member: Member,
  shortfallsOf: (version: FunctionVersion) => Pick<ProblemStatus, 'reason' | 'message'>[] | undefined,
): string | undefined {
  if (!deployed) return undefined;
  if (deployed.unknown)
    return deployed.unready() ? undefined : 'The deployed functions cannot be read in the hub';
  for (const deployment of deployed.all) {
    const { name } = deployment;
    if (digestsWantedIn(deployment, member).some((digest) => loadErrorOf(deployed, deployment, digest)))
      return `A version of the function ${name} cannot be loaded: see \`longshore functions ${name}\``;
    const problems = deployed.objectOf(name)?.status?.problems ?? [];
    const ref = refText(member.ref);
    const mayBeUnnamed = ({ digest }: FunctionVersion): boolean =>
      problems.some(
        (each) => each.digest === digest && each.count > each.clusters.length && ref > each.clusters.at(-1)!,
      );
    const problem =
      problems.find(({ clusters }) => clusters.includes(ref)) ??
      versionsIn(deployment, member)
        .filter(mayBeUnnamed)
        .flatMap((version) => shortfallsOf(version) ?? [])[0];
    if (problem) return `The function ${name} needs ${shortfallText(problem)}`;
  }
  return undefined;
}

export function shortfallText({ reason, message }: Pick<ProblemStatus, 'reason' | 'message'>): string {
  return `${reason === 'MissingCrd' ? 'the kind' : 'the permission to'} ${message}`;
}

/** Every loaded controller. A name appears twice while its function has an active candidate, which comes second. */
export function loadedControllers({ controllers, deployed }: Functions): LoadedController[] {
  const versions = deployed?.all.flatMap(versionsOf) ?? [];
  return [...controllers, ...versions.flatMap((version) => version.controllers)];
}

/** The names of the loaded controllers, each once. */
export function laneNames(functions: Functions): string[] {
  return [...new Set(loadedControllers(functions).map(({ controller }) => controller.name))];
}

/** The controllers that run in a member. No two have one name. */
export function controllersIn(runtime: Functions & { fleet: Fleet }, member: Member): LoadedController[] {
  const { fleet, controllers, deployed } = runtime;
  const versions = deployed?.all.flatMap((deployment) => versionsIn(deployment, member)) ?? [];
  return [
    ...controllers.filter(({ controller }) => runsIn(fleet, member, controller)),
    ...versions.flatMap((version) => controllersOfVersion(fleet, version, member)),
  ];
}

/** Of registrations that share a cluster, only the first reconciles its cluster-scoped objects. */
export function controllersOfVersion(
  fleet: Fleet,
  { controllers }: FunctionVersion,
  member: Member,
): LoadedController[] {
  return controllers.filter(
    ({ controller }) =>
      (!controller.hubOnly || actsAsHub(fleet, member)) &&
      (controller.for?.namespaced !== false || member.isFirst !== false),
  );
}
