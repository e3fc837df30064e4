// The role that compares the installed CRDs with their definitions, in each cluster whose controllers use them. With
// `--install-crds` it also installs missing ones, and updates those that this installation installed. It never
// changes a CRD that someone else installed, nor one that would lose a field: an older schema comes back with any
// rollback, and the API server would prune that field from every object.
import { setMaxListeners } from 'node:events';
import { isApiError } from '../../infra/kube/errors.ts';
import { getObject } from '../../infra/kube/reads.ts';
import { hexDigest } from '../../infra/primitives/digest.ts';
import { memoized } from '../../infra/primitives/memoized.ts';
import { backoff, pause, WaitGroup } from '../../infra/primitives/waiting.ts';
import type { Logger } from '../../infra/telemetry/log.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import type { InstallationIdentity } from '../manifests/admission.ts';
import { kindsOf } from '../manifests/crds.ts';
import { memberCrd } from '../manifests/member-webhooks.ts';
import { converts, crdName } from '../manifests/webhooks.ts';
import type { Member } from '../model/cluster.ts';
import { controllersIn, type Functions } from '../model/functions.ts';
import { isObserverLane } from '../model/observers.ts';
import type { Role, Runtime } from '../model/runtime.ts';
import { CustomResourceDefinition } from '../sdk/builtin.ts';
import type { Controller } from '../sdk/controller.ts';
import { crdDifferences } from '../sdk/crd-differences.ts';
import { isSomeoneElses } from '../sdk/crd.ts';
import { isResource, type Resource } from '../sdk/resource.ts';

const MOST_DIFFERENCES = 10;
const INSTALLER_ANNOTATION = 'longshore.dev/installed-by';
/** How soon a deleted CRD is installed again. */
const RECHECK_MS = 60_000;

export interface CrdOptions extends Partial<InstallationIdentity> {
  /** Whether to look in every member, as the watcher does. Default: only in Longshore's own cluster. */
  inMembers?: boolean;
  installCrds?: boolean | undefined;
}

/** One CRD in one cluster. */
interface CrdTask {
  member: Member;
  resource: Resource;
  crd: CustomResourceDefinition;
  /** Set if it may be installed: the name of this installation. */
  installer: string | undefined;
  log: Logger;
  signal: AbortSignal;
}

interface CrdCheck {
  resource: Resource;
  crd: CustomResourceDefinition;
  revision: string;
}

const checkOf = memoized((resource: Resource): CrdCheck => {
  const crd = resource.crd();
  return { resource, crd, revision: hexDigest(crd) };
});

const resourcesUsedBy = (controller: Controller): Resource[] => kindsOf(controller).filter(isResource);

/** Warns once of each installed CRD that differs from its definition, or installs it. Readiness does not wait for it. */
export function startCrdCheck(
  runtime: Functions & Pick<Runtime, 'fleet' | 'log'>,
  resources: Resource[],
  { inMembers, installCrds, systemNamespace, serviceAccount }: CrdOptions = {},
): Role {
  const { fleet, log, controllers, deployed } = runtime;
  const all = resources.map((resource) => ({
    ...checkOf(resource),
    users: controllers
      .filter(({ controller }) => resourcesUsedBy(controller).map(crdName).includes(crdName(resource)))
      .map(({ controller }) => controller.name),
  }));
  const started = new Map<string, { plan: string; stop: AbortController }>();
  const running = new WaitGroup();

  /** Where the image and a deployed function define one CRD, the image's counts. */
  function wantedIn(member: Member, isHome: boolean): CrdCheck[] {
    const ofImage = all.filter(({ users }) =>
      users.length > 0 ? users.some((name) => member.runs(name)) : isHome,
    );
    const ofDeployed = controllersIn(runtime, member)
      .filter(({ deployedAs, controller }) => deployedAs && !isObserverLane(controller.name))
      .flatMap(({ controller }) => resourcesUsedBy(controller).map(checkOf));
    return [...ofImage, ...ofDeployed].filter(
      ({ crd }, at, both) => both.findIndex((each) => each.crd.metadata.name === crd.metadata.name) === at,
    );
  }

  function follow(id: string, member: Member | undefined): void {
    const isHome = member?.client === fleet.home.client;
    const isChecked = member && member.mode !== 'paused' && (isHome || inMembers);
    const wanted = isChecked ? wantedIn(member, isHome) : [];
    const installs = installCrds && member?.mode === 'active';
    const plan = `${installs} ${wanted.map(({ revision }) => revision).join()}`;
    if (started.get(id)?.plan === plan) return;
    started.get(id)?.stop.abort();
    started.delete(id);
    if (!member) return;
    const stop = new AbortController();
    setMaxListeners(0, stop.signal);
    started.set(id, { plan, stop });
    for (const { resource, crd } of wanted) {
      // In the home cluster, the address of a conversion webhook is the user's to give, with `manifests crds`.
      const isInstallable = !(isHome && converts(resource));
      if (installs && !isInstallable)
        log.warn({ crd: crd.metadata.name }, 'A CRD with a conversion webhook is not installed');
      const installer = installs && isInstallable ? `${systemNamespace}:${serviceAccount}` : undefined;
      void running.add(checkCrd({ member, resource, crd, installer, log, signal: stop.signal }));
    }
  }

  const followAll = (): void => fleet.members().forEach((member) => follow(member.id, member));
  followAll();
  const stopFollowingFunctions = deployed?.subscribe(followAll);
  const unsubscribe = fleet.subscribe(({ before, after }) => follow((after ?? before)!.id, after));
  return {
    unready: () => undefined,
    async stop() {
      unsubscribe();
      stopFollowingFunctions?.();
      for (const { stop } of started.values()) stop.abort();
      await running.wait();
    },
  };
}

/** Retries while the API server is down or the CRD is missing. An installer goes on checking until it is stopped. */
async function checkCrd(task: CrdTask): Promise<void> {
  const { member, crd, installer, log, signal } = task;
  const fields = { cluster: member.name, crd: crd.metadata.name };
  let [failures, isCompared, hasWarned] = [0, false, false];
  while (!signal.aborted) {
    try {
      const installed = await getObject(member.client, CustomResourceDefinition, crd.metadata, signal);
      if (!installed && installer) await apply(task);
      // A CRD is compared and updated only once, or the old and new watchers of an upgrade would undo each other.
      if (installed && !isCompared) await compare(task, installed);
      if (installed && !installer) return;
      isCompared = installer !== undefined;
      failures = installer ? 0 : failures + 1;
    } catch (error) {
      if (!installer && isApiError(error, 403)) return;
      if (installer && isApiError(error) && !hasWarned) {
        log.warn({ ...fields, error: messageOf(error) }, 'Cannot install the CRD');
        hasWarned = true;
      }
      failures++;
    }
    await pause(failures > 0 ? backoff(failures, 2000, 60_000) : backoff(1, RECHECK_MS, RECHECK_MS), signal);
  }
}

async function compare(task: CrdTask, installed: CustomResourceDefinition): Promise<void> {
  const { member, crd, installer, log } = task;
  const differences = crdDifferences(crd, installed);
  if (differences.length === 0 || isSomeoneElses(crd, installed)) return;
  const dropped = differences.filter(({ prunes }) => prunes).map(({ path }) => path);
  if (dropped.length === differences.length)
    return log.info(
      { cluster: member.name, crd: crd.metadata.name },
      'The installed CRD stays, since it has more fields',
    );
  if (
    installer &&
    dropped.length === 0 &&
    installed.metadata.annotations?.[INSTALLER_ANNOTATION] === installer
  ) {
    try {
      return await apply(task, installed);
    } catch (error) {
      // The apply is not forced, so a field that someone else has taken over stays theirs.
      if (!isApiError(error, 409)) throw error;
    }
  }
  const advice =
    dropped.length > 0
      ? `Replacing it with \`longshore manifests crds\` would prune ${dropped.slice(0, MOST_DIFFERENCES).join(', ')}`
      : 'Apply `longshore manifests crds`';
  log.warn(
    {
      cluster: member.name,
      crd: crd.metadata.name,
      differences: differences.slice(0, MOST_DIFFERENCES).map(({ text }) => text),
      count: differences.length,
    },
    `The installed CRD differs from its definition, so fields may be dropped or refused. ${advice}`,
  );
}

/** Uses server-side apply, which RBAC can allow for one name, unlike a POST. */
async function apply(task: CrdTask, installed?: CustomResourceDefinition): Promise<void> {
  const { member, resource, installer, log, signal } = task;
  const crd = memberCrd(resource, installed);
  const uid = installed?.metadata.uid;
  const { name, annotations } = crd.metadata;
  const metadata = {
    ...crd.metadata,
    uid,
    annotations: { ...annotations, [INSTALLER_ANNOTATION]: installer },
  };
  await member.client.request({
    method: 'PATCH',
    patchType: 'apply',
    type: CustomResourceDefinition,
    name,
    query: { fieldManager: 'longshore-crds' },
    body: { ...crd, metadata },
    signal,
  });
  log.info({ cluster: member.name, crd: name }, uid ? 'Updated the CRD' : 'Installed the CRD');
}
