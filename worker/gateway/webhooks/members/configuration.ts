// A member's configuration also says when each entry was added, and when a review from the member first arrived.
//
// Only its API server can show that the route to a gateway works. Until it has, the entries fail open, so that a wrong
// address or a firewall refuses no write. Workers tell from both times which writes the entries have reviewed.

import type { Stored } from '../../../../infra/kube/types.ts';
import type { Configuration } from '../../../manifests/webhooks.ts';
import {
  entryTimes,
  REACHED_ANNOTATION,
  SINCE_ANNOTATION,
  timestampOf,
} from '../../../model/member-webhooks.ts';
import { AdmissionConfiguration } from '../registrations.ts';

export class MemberConfiguration extends AdmissionConfiguration {
  /** When any gateway first got a review. */
  reachedAt: string | undefined;
  /** Of the object that is being updated. */
  private times = new Map<string, string>();

  /** Whether it is waiting for the member's first review. */
  get isUnproven(): boolean {
    return this.adds && this.reachedAt === undefined;
  }

  /** Records that a review has arrived. If this fails, the next update does it. */
  async prove(signal: AbortSignal): Promise<void> {
    this.reachedAt = timestampOf(Date.now());
    await this.withProof(await this.object.read(signal), signal);
  }

  override async update(
    given: Stored<Configuration> | undefined,
    bundle: string[] | undefined,
    signal: AbortSignal,
  ): Promise<boolean> {
    const stored = await this.withProof(given, signal);
    this.times = stored ? entryTimes(stored) : new Map<string, string>();
    return super.update(stored, bundle, signal);
  }

  protected override wantedIn(stored: Configuration): object {
    const wanted = super.wantedIn(stored) as Pick<Configuration, 'webhooks'>;
    if (this.reachedAt) return wanted;
    return { webhooks: wanted.webhooks?.map((entry) => ({ ...entry, failurePolicy: 'Ignore' })) };
  }

  protected override stamp(): ReturnType<AdmissionConfiguration['stamp']> {
    const stamp = super.stamp();
    const { webhooks = [] } = (this.wanted ?? {}) as Partial<Configuration>;
    const now = timestampOf(Date.now());
    const since = webhooks.map(({ name }) => `${name}=${this.times.get(name) ?? now}`).join(' ');
    const times = { [SINCE_ANNOTATION]: since || null, [REACHED_ANNOTATION]: this.reachedAt ?? null };
    return { ...stamp, annotations: { ...stamp.annotations, ...times } };
  }

  /** Learns of a review that another gateway got, or tells the others of ours. Resolves to the object as it then is. */
  private async withProof(
    stored: Stored<Configuration> | undefined,
    signal: AbortSignal,
  ): Promise<Stored<Configuration> | undefined> {
    const noted = stored?.metadata.annotations?.[REACHED_ANNOTATION];
    this.reachedAt = noted ?? this.reachedAt;
    if (noted || !this.reachedAt || !this.adds || !stored?.webhooks?.length) return stored;
    const annotations = { [REACHED_ANNOTATION]: this.reachedAt };
    await this.object.patch(stored, { metadata: { annotations } }, signal);
    return this.object.read(signal);
  }
}
