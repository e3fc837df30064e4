// A member's configuration also says when each entry was added, so that workers can tell which writes it has reviewed.

import type { Stored } from '../../../../infra/kube/types.ts';
import type { Configuration } from '../../../manifests/webhooks.ts';
import { entryTimes, SINCE_ANNOTATION } from '../../../model/member-webhooks.ts';
import { AdmissionConfiguration } from '../registrations.ts';

export class MemberConfiguration extends AdmissionConfiguration {
  /** Of the object that is being updated. */
  private times = new Map<string, string>();

  override update(
    stored: Stored<Configuration> | undefined,
    bundle: string[] | undefined,
    signal: AbortSignal,
  ): Promise<boolean> {
    this.times = stored ? entryTimes(stored) : new Map<string, string>();
    return super.update(stored, bundle, signal);
  }

  protected override stamp(): ReturnType<AdmissionConfiguration['stamp']> {
    const stamp = super.stamp();
    const { webhooks = [] } = (this.wanted ?? {}) as Partial<Configuration>;
    const now = new Date().toISOString().replace(/\.\d+/, '');
    const since = webhooks.map(({ name }) => `${name}=${this.times.get(name) ?? now}`).join(' ');
    return { ...stamp, annotations: { ...stamp.annotations, [SINCE_ANNOTATION]: since || null } };
  }
}
