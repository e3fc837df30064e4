import type { ClusterConfig } from '../../infra/kube/config.ts';
import { isApiError } from '../../infra/kube/errors.ts';
import type { ApiRequest, Stored } from '../../infra/kube/types.ts';
import { AddressRefused } from '../../infra/net/allow-list.ts';
import { addressOf } from '../../infra/net/dial.ts';
import { pause, settlesWithin } from '../../infra/primitives/waiting.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import {
  type ClusterRef,
  type Mode,
  type NewRegistration,
  type Registration,
  type Registry,
  RegistryError,
} from '../model/cluster.ts';
import { Secret } from '../sdk/builtin.ts';
import { type Claim, overlaps } from './claims.ts';
import {
  checked,
  clusterSecret,
  contextSecret,
  MODE_ANNOTATION,
  newRegistrationSchema,
} from './cluster-secret.ts';
import { claimOf, duplicateProblem, limitProblem, type Verdict } from './conflicts.ts';
import { type Entry, refText } from './entry.ts';
import type { HubDirectory, HubOptions } from './hub-directory.ts';
import type { LiveFleet } from './live-fleet.ts';
import { whenKnown } from './members.ts';
import { readEntry } from './secret-entries.ts';

const PATIENCE_MS = 10_000;
const LOOKUP_MS = 2000;

const INSTEAD = {
  kubeconfig: "comes from Longshore's kubeconfig. Remove its context there",
  capi: 'belongs to Cluster API. Delete its Cluster there',
  argocd: 'belongs to Argo CD. Remove it with `argocd cluster rm`',
};

/** Changes the hub's Secrets with Longshore's own rights, so it touches none but registrations. */
export class HubRegistry implements Registry {
  readonly #fleet: LiveFleet<HubDirectory>;
  readonly #options: HubOptions;

  constructor(fleet: LiveFleet<HubDirectory>, options: HubOptions) {
    this.#fleet = fleet;
    this.#options = options;
  }

  async register(registration: NewRegistration): Promise<Registration> {
    const secret = this.#secretOf(registration);
    const { tenant, name } = registration;
    const entry = await readEntry('longshore', secret as Stored<Secret>, this.#options.policy);
    if (entry.problem || !entry.target) throw new RegistryError('invalid', entry.problem ?? '');
    await checkResolved(entry.target.config);
    await whenKnown(this.#fleet, PATIENCE_MS);
    await this.#checkRoom(entry, entry.target.config);
    const created = await this.#request({ method: 'POST', namespace: tenant, body: secret }).catch(
      (error) => {
        if (isApiError(error, 409))
          throw new RegistryError('conflict', `${tenant} has a Secret named ${name} already`);
        if (isApiError(error, 404)) throw new RegistryError('invalid', `the hub has no namespace ${tenant}`);
        const isUnfit =
          isApiError(error, 400, 413, 422) || /terminated|exceeded quota|denied/.test(messageOf(error));
        throw isUnfit
          ? new RegistryError('invalid', `the hub refuses the Secret: ${messageOf(error)}`)
          : error;
      },
    );
    return this.#shown(entry.ref, created);
  }

  async remove(ref: ClusterRef): Promise<void> {
    const { source, secret, isHub, key } = await this.#entryOf(ref);
    if (source !== 'longshore') {
      const instead = isHub ? 'is the hub. Limit it with --enable' : INSTEAD[source];
      throw new RegistryError('conflict', `${refText(ref)} ${instead}, or pause it`);
    }
    const body = { preconditions: { uid: secret?.uid } };
    await this.#request({ method: 'DELETE', namespace: ref.tenant, name: secret?.name, body }).catch(
      (error) => {
        if (!isApiError(error, 404, 409)) throw error;
      },
    );
    await this.#until(() => this.#find(ref)?.key !== key);
  }

  async setMode(ref: ClusterRef, mode: Mode): Promise<Registration> {
    const { secret } = await this.#entryOf(ref);
    if (!secret) return this.#shown(ref, await this.#createContextSecret(ref, mode));
    const body = { metadata: { uid: secret.uid, annotations: { [MODE_ANNOTATION]: mode } } };
    const place = { namespace: ref.tenant, name: secret.name };
    const patched = await this.#request({ method: 'PATCH', patchType: 'merge', ...place, body }).catch(
      (error) => {
        throw isApiError(error, 404, 409, 422) ? missing(ref) : error;
      },
    );
    return this.#shown(ref, patched);
  }

  #secretOf(registration: NewRegistration): Secret {
    const { sources, tenants, systemNamespace } = this.#options;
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

  async #checkRoom(entry: Entry, config: ClusterConfig): Promise<void> {
    const { maxPerTenant, probe } = this.#options;
    const { ref } = entry;
    if (this.#find(ref)) throw new RegistryError('conflict', `${refText(ref)} is registered already`);
    const { verdicts } = this.#fleet.directory;
    const isOwn = (other: Verdict): boolean => other.entry.ref.tenant === ref.tenant;
    if (
      verdicts.filter((other) => isOwn(other) && other.entry.source !== 'kubeconfig').length >= maxPerTenant
    ) {
      throw new RegistryError('conflict', limitProblem(maxPerTenant));
    }
    // Another tenant's claim is in the way only once it is proved.
    const holders = verdicts.filter((other) => !other.rival && (isOwn(other) || other.seniority < Infinity));
    const rivalOf = (claim: Claim): Verdict | undefined =>
      holders.find((other) => other.claim && overlaps(other.claim, claim));
    const claim = claimOf(entry)!;
    const suspect = rivalOf(claim);
    if (suspect && suspect.claim?.address !== claim.address) claim.uid = (await probe(config, []))?.uid;
    const rival = rivalOf(claim);
    if (rival) throw new RegistryError('conflict', duplicateProblem(entry, claim, rival));
  }

  async #createContextSecret(ref: ClusterRef, mode: Mode): Promise<Stored> {
    const body = contextSecret(ref, mode);
    const { namespace, name } = body.metadata;
    try {
      return await this.#request({ method: 'POST', namespace, body });
    } catch (error) {
      if (isApiError(error, 409))
        return this.#request({ method: 'PATCH', patchType: 'merge', namespace, name, body });
      if (!isApiError(error, 404)) throw error;
      throw new RegistryError(
        'conflict',
        `modes are kept in the hub's namespace ${namespace}; create it first`,
      );
    }
  }

  /** The registration once it reflects `written`, or a later version. */
  async #shown(ref: ClusterRef, { metadata }: Stored): Promise<Registration> {
    await this.#until(() => Number(this.#find(ref)?.secret?.version) >= Number(metadata.resourceVersion));
    const shown = this.#fleet.registrations().find((each) => refText(each.ref) === refText(ref));
    if (!shown) throw missing(ref);
    return shown;
  }

  async #until(isShown: () => boolean): Promise<void> {
    const deadline = performance.now() + PATIENCE_MS;
    while (!isShown()) {
      if (performance.now() > deadline) throw new Error('The hub took the change, but has not shown it yet');
      await pause(10);
    }
    await this.#fleet.applied();
  }

  async #entryOf(ref: ClusterRef): Promise<Entry> {
    await whenKnown(this.#fleet, PATIENCE_MS);
    const entry = this.#find(ref);
    if (!entry) throw missing(ref);
    return entry;
  }

  #find({ tenant, name }: ClusterRef): Entry | undefined {
    const { verdicts } = this.#fleet.directory;
    return verdicts.find(({ entry: { ref } }) => ref.tenant === tenant && ref.name === name)?.entry;
  }

  #request(request: Omit<ApiRequest, 'type'>): Promise<Stored> {
    return this.#fleet.home.client.request({ ...request, type: Secret });
  }
}

/** Only a courtesy, as each connection is checked again. A name that does not resolve yet is no refusal. */
async function checkResolved({ server, proxyUrl, guard }: ClusterConfig): Promise<void> {
  for (const url of proxyUrl ? [proxyUrl, server] : [server]) {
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

function missing(ref: ClusterRef): RegistryError {
  return new RegistryError('missing', `there is no cluster ${refText(ref)}`);
}
