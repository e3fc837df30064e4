// Registers, removes and pauses clusters for the API, by changing Secrets in the hub. It acts with Longshore's own
// rights, so it touches no Secret that is not a registration. Its checks only give the caller an early answer: the
// Secret that it writes is then judged like any other.

import type { ClusterConfig } from '../../infra/kube/config.ts';
import { isApiError } from '../../infra/kube/errors.ts';
import type { ApiRequest, Stored } from '../../infra/kube/types.ts';
import { AddressRefused } from '../../infra/net/allow-list.ts';
import { addressOf } from '../../infra/net/proxy.ts';
import { settlesWithin } from '../../infra/primitives/waiting.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import {
  type AgentRegistration,
  type ClusterRef,
  type Fleet,
  type Mode,
  type NewRegistration,
  refText,
  type Registration,
  type Registry,
  RegistryError,
} from '../model/cluster.ts';
import { Secret } from '../sdk/builtin.ts';
import { probe } from './claim-verifier.ts';
import { checked, clusterSecret, modeRequest, newRegistrationSchema } from './cluster-secret.ts';
import {
  type Claim,
  claimOf,
  conflictProblem,
  limitProblem,
  overlaps,
  type Resolution,
} from './conflicts.ts';
import { forgetSettings, keepSettings } from './kept-settings.ts';
import { readSpec, type RegistrationSpec } from './registration.ts';
import { waitWhile, whenKnown } from './members.ts';
import type { HubProvider } from './providers.ts';
import type { HubDeps } from './sources.ts';

const TIMEOUT_MS = 10_000;
const LOOKUP_MS = 2000;

const HOW_TO_REMOVE = {
  kubeconfig: "comes from Longshore's kubeconfig. Remove its context there",
  capi: 'belongs to Cluster API. Delete its Cluster there',
  argocd: 'belongs to Argo CD. Remove it with `argocd cluster rm`',
};

/** `applied` resolves once the members reflect what the provider last read. */
type AppliedFleet = Fleet & { applied(): Promise<void> };

export class HubRegistry implements Registry {
  readonly installation: Registry['installation'];
  readonly #fleet: AppliedFleet;
  readonly #provider: HubProvider;
  readonly #deps: HubDeps;

  constructor(fleet: AppliedFleet, provider: HubProvider, deps: HubDeps) {
    this.#fleet = fleet;
    this.#provider = provider;
    this.#deps = deps;
    this.installation = { systemNamespace: deps.systemNamespace, serviceAccount: deps.serviceAccount };
  }

  async register(registration: NewRegistration, agent?: AgentRegistration): Promise<Registration> {
    const secret = this.#secretOf(registration);
    if (agent) {
      secret.data = agent.data;
      Object.assign(secret.metadata.annotations!, agent.annotations);
    }
    const spec = await readSpec('longshore', secret as Stored<Secret>, this.#deps.policy);
    // An agent's registration has a problem until it joins.
    if (!spec.access || (spec.problem && !agent)) throw new RegistryError('invalid', spec.problem ?? '');
    await checkResolved(spec.access.config);
    await whenKnown(this.#fleet, TIMEOUT_MS);
    await this.#checkConflicts(spec, spec.access.config);
    const request = { method: 'POST', namespace: spec.ref.tenant, body: secret } as const;
    const created = await this.#request(request).catch((error) => refuseCreation(error, spec.ref));
    await keepSettings(this.#fleet.home.client, created.metadata);
    return this.#shown(spec.ref, created);
  }

  async remove(ref: ClusterRef): Promise<void> {
    const { source, secret, isHub, key } = await this.#specOf(ref);
    if (source !== 'longshore') {
      const instead = isHub ? 'is the hub. Limit it with --enable' : HOW_TO_REMOVE[source];
      throw new RegistryError('conflict', `${refText(ref)} ${instead}, or pause it`);
    }
    const body = { preconditions: { uid: secret?.uid } };
    await this.#request({ method: 'DELETE', namespace: ref.tenant, name: secret?.name, body }).catch(
      (error) => {
        if (!isApiError(error, 404, 409)) throw error;
      },
    );
    await forgetSettings(this.#fleet.home.client, { namespace: ref.tenant, name: ref.name });
    await this.#until(() => this.#find(ref)?.key !== key);
  }

  async setMode(ref: ClusterRef, mode: Mode): Promise<Registration> {
    const { secret, source } = await this.#specOf(ref);
    const request = modeRequest(ref, secret, mode);
    const written = await this.#request(request).catch((error) => {
      if (secret) throw isApiError(error, 404, 409, 422) ? missing(ref) : error;
      // Someone else has just created the context's Secret.
      const { name } = (request.body as Secret).metadata;
      if (isApiError(error, 409))
        return this.#request({ ...request, method: 'PATCH', patchType: 'merge', name });
      if (!isApiError(error, 404)) throw error;
      throw new RegistryError(
        'conflict',
        `modes are kept in the hub's namespace ${ref.tenant}; create it first`,
      );
    });
    if (source !== 'kubeconfig') await keepSettings(this.#fleet.home.client, written.metadata);
    return this.#shown(ref, written);
  }

  #secretOf(registration: NewRegistration): Secret {
    const { sources, tenants, systemNamespace } = this.#deps;
    if (!sources.includes('longshore')) {
      throw new RegistryError(
        'conflict',
        "this installation does not take clusters from Longshore's own Secrets",
      );
    }
    try {
      const { tenant } = checked(newRegistrationSchema, registration);
      if (tenants && ![systemNamespace, ...tenants].includes(tenant))
        throw new Error(`${tenant} is not a tenant`);
    } catch (error) {
      throw new RegistryError('invalid', messageOf(error));
    }
    return clusterSecret(registration);
  }

  async #checkConflicts(spec: RegistrationSpec, config: ClusterConfig): Promise<void> {
    const { maxPerTenant } = this.#deps;
    const { resolutions } = this.#provider;
    if (this.#find(spec.ref))
      throw new RegistryError('conflict', `${refText(spec.ref)} is registered already`);
    const isOwn = (other: Resolution): boolean => other.spec.ref.tenant === spec.ref.tenant;
    const counted = resolutions.filter((other) => isOwn(other) && other.spec.source !== 'kubeconfig');
    if (counted.length >= maxPerTenant) throw new RegistryError('conflict', limitProblem(maxPerTenant));
    // Another tenant's claim is in the way only once it is verified.
    const holders = resolutions.filter(
      (other) => !other.conflict && (isOwn(other) || other.heldSince < Infinity),
    );
    const holderOf = (claim: Claim): Resolution | undefined =>
      holders.find((other) => other.claim && overlaps(other.claim, claim));
    const claim = claimOf(spec)!;
    // A holder may only share the address or the CA, which the cluster's uid would show.
    if (holderOf(claim)) claim.uid = (await probe(config, [], []))?.uid;
    const holder = holderOf(claim);
    if (holder) throw new RegistryError('conflict', conflictProblem(spec, claim, holder));
  }

  /** The registration once it reflects `written`, or a later version. */
  async #shown(ref: ClusterRef, { metadata }: Stored): Promise<Registration> {
    await this.#until(() => Number(this.#find(ref)?.secret?.version) >= Number(metadata.resourceVersion));
    const shown = this.#fleet.registrations().find((each) => refText(each.ref) === refText(ref));
    if (!shown) throw missing(ref);
    return shown;
  }

  async #until(isShown: () => boolean): Promise<void> {
    const problem = await waitWhile(() => !isShown() && 'has not shown it yet', TIMEOUT_MS);
    if (problem) throw new Error(`The hub took the change, but ${problem}`);
    await this.#fleet.applied();
  }

  async #specOf(ref: ClusterRef): Promise<RegistrationSpec> {
    await whenKnown(this.#fleet, TIMEOUT_MS);
    const spec = this.#find(ref);
    if (!spec) throw missing(ref);
    return spec;
  }

  #find({ tenant, name }: ClusterRef): RegistrationSpec | undefined {
    return this.#provider.resolutions.find(({ spec: { ref } }) => ref.tenant === tenant && ref.name === name)
      ?.spec;
  }

  #request(request: Omit<ApiRequest, 'type'>): Promise<Stored> {
    return this.#fleet.home.client.request({ ...request, type: Secret });
  }
}

/** Refuses a host that resolves to a forbidden address, as each connection will. One that does not resolve passes. */
async function checkResolved({ server, proxyUrl, trustsProxy, guard }: ClusterConfig): Promise<void> {
  for (const url of proxyUrl && !trustsProxy ? [proxyUrl, server] : [server]) {
    const { host, port } = addressOf(new URL(url));
    if (!guard || (proxyUrl && url === server && guard.listsName(host, port))) continue;
    const refusal = guard.resolve(host, port).then(
      () => undefined,
      (error: unknown) => (error instanceof AddressRefused ? error.message : undefined),
    );
    const problem = (await settlesWithin(refusal, LOOKUP_MS)) && (await refusal);
    if (problem) throw new RegistryError('invalid', problem);
  }
}

function refuseCreation(error: unknown, { tenant, name }: ClusterRef): never {
  const message = messageOf(error);
  if (isApiError(error, 409))
    throw new RegistryError('conflict', `${tenant} has a Secret named ${name} already`);
  if (isApiError(error, 404)) throw new RegistryError('invalid', `the hub has no namespace ${tenant}`);
  const isUnfit = isApiError(error, 400, 413, 422) || /terminated|exceeded quota|denied/.test(message);
  throw isUnfit ? new RegistryError('invalid', `the hub refuses the Secret: ${message}`) : error;
}

function missing(ref: ClusterRef): RegistryError {
  return new RegistryError('missing', `there is no cluster ${refText(ref)}`);
}
