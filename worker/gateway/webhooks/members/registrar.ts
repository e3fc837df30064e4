// Keeps the webhooks registered in one member, as it was when this registrar was made. Each member has its own loop, so
// one that is down holds up no other. Once a member is current, it gets a watch for each object and a sync every few
// minutes. One that is down or gives no permission is asked about once a minute.

import { setMaxListeners } from 'node:events';
import { isApiError } from '../../../../infra/kube/errors.ts';
import { getObject, unlessForbidden } from '../../../../infra/kube/reads.ts';
import type { Stored } from '../../../../infra/kube/types.ts';
import { backoff, WaitGroup } from '../../../../infra/primitives/waiting.ts';
import type { Logger } from '../../../../infra/telemetry/log.ts';
import { messageOf } from '../../../../infra/telemetry/message.ts';
import { ADMISSION_VERBS } from '../../../manifests/admission.ts';
import {
  converts,
  crdName,
  type WebhookAddress,
  type WebhookRegistration,
} from '../../../manifests/webhooks.ts';
import type { Member } from '../../../model/cluster.ts';
import { type MemberAccount, type MemberWebhookStatus, timestampOf } from '../../../model/member-webhooks.ts';
import { memberAccountOf } from '../../../reconcile/member-account.ts';
import { ClusterRole } from '../../../sdk/builtin.ts';
import type { SharedCredentials } from '../../certificates/keeper.ts';
import { RefreshLoop } from '../../refresh-loop.ts';
import { NO_ADDRESS } from '../enabled.ts';
import type { Hooks } from '../hooks.ts';
import { AdmissionConfiguration, CrdConversion, type RegisteredObject } from '../registrations.ts';
import { MemberConfiguration } from './configuration.ts';
import { handleOf, signedPath } from './paths.ts';

const RESYNC_MS = 600_000;
/** For a member that neither has nor is to have any webhook. */
const UNINVOLVED_MS = 86_400_000;
const LONGEST_RETRY_MS = 90_000;
const PROVE_MS = 5000;

const NO_PERMISSION =
  'Longshore may not register them. Run `longshore cluster sync`, or for a cluster that is confined to namespaces ' +
  '`longshore cluster add` with --webhooks true';
const UNPROVEN = 'No review has arrived yet, so a write is allowed if its webhook cannot be reached';

export interface MemberPlan {
  member: Member;
  hooks: Hooks;
  /** Undefined if the member has no way to call, and then what is registered is removed. */
  address: ((account: MemberAccount) => WebhookAddress) | undefined;
  credentials: SharedCredentials | undefined;
  /** The address is known to answer, as in a sandbox. */
  isReachable: boolean;
  /** Those of all members. Registrations of one cluster share its CRDs. */
  registrars(): MemberRegistrar[];
}

export class MemberRegistrar {
  /** Undefined until the first sync has ended. */
  status: MemberWebhookStatus | undefined;
  private readonly loop: RefreshLoop;
  private readonly watches = new WaitGroup();
  private readonly startedAt = Date.now();
  private watching: AbortController | undefined;
  private objects: RegisteredObject[] | undefined;
  private proving: Promise<unknown> | undefined;
  private failures = 0;
  private isInvolved = false;
  /** The uid of each CRD whose conversion it was able to keep up at its last try. */
  private readonly conversions = new Map<RegisteredObject, string>();
  /** Whether it leaves some conversion to another registration. */
  private defers = false;

  constructor(
    readonly plan: MemberPlan,
    private readonly log: Logger,
  ) {
    this.loop = new RefreshLoop((signal) => this.sync(signal));
  }

  /** Publishes another bundle. Another key makes other paths, and so needs another registrar. */
  use(credentials: SharedCredentials): void {
    this.plan.credentials = credentials;
    this.loop.request();
  }

  /** Cuts short the wait after a failure. */
  retry(): void {
    if (this.failures > 0) this.loop.request();
  }

  /** Whether this CRD's conversion is this member's, and is being kept up. */
  keeps(crd: Stored): boolean {
    return [...this.conversions].some(([target, uid]) => uid === crd.metadata.uid && target.isOurs(crd));
  }

  /** Another member has left, which may have had a conversion that this one needs too. */
  takeOver(): void {
    if (this.defers) this.loop.request();
  }

  /** A review has arrived. If that is news, gives a promise that settles once the member's configurations say so. */
  noteReview(): Promise<unknown> | undefined {
    const unproven = this.unproven();
    if (unproven.length === 0) return this.proving;
    const signal = AbortSignal.timeout(PROVE_MS);
    this.proving = Promise.allSettled(unproven.map((each) => each.prove(signal))).then(() => {
      this.proving = undefined;
      this.loop.request();
    });
    return this.proving;
  }

  async stop(): Promise<void> {
    await this.loop.stop();
    this.watching?.abort();
    await this.watches.wait();
    await this.proving;
  }

  /** Deletes the configurations of a member that has left, unless they are by now those of its successor. */
  async unregister(signal: AbortSignal): Promise<void> {
    const handle = handleOf(this.plan.member.id);
    const objects = this.objects ?? (await this.objectsOf(signal));
    const configurations = objects.filter((each) => each instanceof AdmissionConfiguration);
    const deletions = configurations.map(async ({ object }) => {
      const stored = await object.read(signal).catch(unlessForbidden);
      const paths = stored?.webhooks?.map(
        ({ clientConfig }) => clientConfig.url ?? clientConfig.service?.path,
      );
      if (!stored || paths?.some((path) => !path?.includes(handle))) return;
      await object.delete(stored, signal).catch((error: unknown) => {
        if (!isApiError(error, 409)) throw error;
      });
    });
    await Promise.all(deletions);
  }

  private unproven(): MemberConfiguration[] {
    const configurations = this.objects?.filter((each) => each instanceof MemberConfiguration) ?? [];
    return configurations.filter(({ isUnproven }) => isUnproven);
  }

  private async sync(signal: AbortSignal): Promise<number> {
    try {
      this.objects ??= await this.objectsOf(signal);
      const gap = await this.update(this.objects, signal);
      this.report(this.plan.address ? gap : NO_ADDRESS);
      this.failures = 0;
      const period = this.isInvolved ? RESYNC_MS : UNINVOLVED_MS;
      return backoff(1, period, period);
    } catch (error) {
      // A conflict means that another replica wrote first.
      if (signal.aborted || isApiError(error, 409)) return 0;
      this.watching?.abort();
      this.watching = undefined;
      // New roles may be for another account.
      if (isApiError(error, 403)) this.objects = undefined;
      if (!isApiError(error)) this.conversions.clear();
      this.report(isApiError(error, 403) ? NO_PERMISSION : `They cannot be registered: ${messageOf(error)}`);
      return backoff(++this.failures, 1000, this.plan.address ? LONGEST_RETRY_MS : RESYNC_MS);
    }
  }

  /** Resolves to why some webhook is left out, if one is. One object's failure holds up no other. */
  private async update(objects: RegisteredObject[], signal: AbortSignal): Promise<string | undefined> {
    const { member, credentials } = this.plan;
    const followed: RegisteredObject[] = [];
    const errors: unknown[] = [];
    let gap: string | undefined;
    this.isInvolved = objects.some(({ wanted }) => wanted);
    this.defers = false;
    for (const known of this.conversions.keys()) if (!objects.includes(known)) this.conversions.delete(known);
    for (const target of objects) {
      try {
        const stored = await target.object.read(signal);
        this.isInvolved ||= stored !== undefined && target.isOurs(stored);
        const crd = target instanceof CrdConversion && target.wanted ? stored : undefined;
        if (crd) this.conversions.set(target, crd.metadata.uid);
        // A CRD has one conversion webhook. It stays with the registration that has it, or the two would take turns.
        if (crd && !target.isOurs(crd) && this.plan.registrars().some((other) => other.keeps(crd)))
          this.defers = true;
        else if (await target.update(stored, credentials?.bundle, signal))
          this.log.info(
            { object: target.description },
            target.wanted ? 'Registered webhooks' : 'Removed stale webhooks',
          );
        if (!target.wanted) continue;
        if (target.adds || (stored && target.isOurs(stored))) followed.push(target);
        else if (member.mode !== 'active') gap = `None is added while the cluster's mode is ${member.mode}`;
      } catch (error) {
        if (!isApiError(error, 409)) this.conversions.delete(target);
        if (!isApiError(error)) throw error;
        // These permissions cannot have made an object that they may not read.
        if (target.adds || !isApiError(error, 403)) errors.push(error);
        else if (target.wanted && member.mode !== 'active') gap = NO_PERMISSION;
      }
    }
    if (errors.length > 0) throw errors[0];
    if (!this.watching) {
      const { signal: watching } = (this.watching = new AbortController());
      setMaxListeners(0, watching);
      for (const { object } of followed)
        void this.watches.add(object.follow(() => this.loop.request(), watching));
    }
    return gap;
  }

  /** Conversion comes first, because admission through another version depends on it. */
  private async objectsOf(signal: AbortSignal): Promise<RegisteredObject[]> {
    const { member, hooks, address, credentials, isReachable } = this.plan;
    const account = await memberAccountOf(member, signal);
    const name = `${account.systemNamespace}:${account.serviceAccount}`;
    const registers = address && hooks.hasAny;
    // As the owner of the configurations, the account's role takes them along when the account is revoked.
    const role =
      registers && (await getObject(member.client, ClusterRole, { name }, signal).catch(unlessForbidden));
    const registration = (adds: boolean): WebhookRegistration => ({
      ...account,
      namespaces: member.namespaces,
      address: address?.(account) ?? { url: '' },
      member: {
        signed: (path) => signedPath(credentials!, handleOf(member.id), path),
        adds: adds && member.mode === 'active',
        startedAt: this.startedAt,
        owner: role
          ? { apiVersion: role.apiVersion, kind: role.kind, name, uid: role.metadata.uid }
          : undefined,
      },
    });
    // Objects must stay readable, so a conversion is kept up even where its function is no longer enabled.
    const conversions = hooks.resources
      .filter((resource) => address || !converts(resource))
      .map((each) => new CrdConversion(member, each, registration(hooks.crds.has(crdName(each))), this.log));
    // A controller may use a cluster-scoped resource, whose writes cannot be confined to the member's namespaces.
    const definitions = (address ? hooks.definitions : []).filter(
      (each) => !member.namespaces || !('namespaced' in each) || each.namespaced,
    );
    const configurations = ADMISSION_VERBS.map(
      (verb) => new MemberConfiguration(member, definitions, verb, registration(true)),
    );
    if (isReachable) for (const each of configurations) each.reachedAt = timestampOf(this.startedAt);
    return [...conversions, ...configurations];
  }

  private report(problem: string | undefined): void {
    const isNews = problem !== undefined && problem !== this.status?.problem;
    const doubt = this.unproven().length > 0 ? UNPROVEN : null;
    this.status = { registered: problem === undefined, problem: problem ?? doubt };
    if (isNews && this.plan.address && this.plan.hooks.hasAny)
      this.log[this.plan.member.mode === 'active' ? 'warn' : 'info'](
        { problem },
        'A member lacks its webhooks',
      );
  }
}
