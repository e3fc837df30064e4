// Records a run's Kubernetes Events. An Event that the key's previous run recorded too is not sent again, so a
// converged key stays silent. A failure to record one never fails the run.
import { randomBytes } from 'node:crypto';
import { isApiError } from '../../infra/kube/errors.ts';
import type { ApiRequest, ResourceType, Stored } from '../../infra/kube/types.ts';
import { digest } from '../../infra/primitives/digest.ts';
import type { Logger } from '../../infra/telemetry/log.ts';
import { abridged, messageOf } from '../../infra/telemetry/message.ts';
import type { ShownEvent } from '../model/writes.ts';
import type { EventInput } from '../sdk/context.ts';
import type { WriteSender } from './sender.ts';

export type KubeEvent = EventInput & { regarding: Stored };

const EVENTS: ResourceType = { group: '', version: 'v1', kind: 'Event', plural: 'events', namespaced: true };
const MAX_PER_RUN = 25;
const MAX_MESSAGE_LENGTH = 1024;
const QUIET_AFTER_REFUSAL_MS = 10 * 60_000;

function shownEvent({
  type = 'Normal',
  reason,
  message,
  regarding: { kind, metadata },
}: KubeEvent): ShownEvent {
  const regarding = { kind, namespace: metadata.namespace, name: metadata.name };
  return { type, reason, message: abridged(message, MAX_MESSAGE_LENGTH), regarding };
}

function requestFor(
  controller: string,
  { apiVersion, kind, metadata }: Stored,
  { type, reason, message }: ShownEvent,
): ApiRequest & { namespace: string } {
  const { name, uid } = metadata;
  // The API server takes Events about cluster-scoped objects only in `default`.
  const namespace = metadata.namespace ?? 'default';
  const now = new Date().toISOString().replace(/\.\d+/, '');
  const body = {
    apiVersion: 'v1',
    kind: 'Event',
    metadata: { name: `${name.slice(0, 200)}.${randomBytes(8).toString('hex')}`, namespace },
    involvedObject: { apiVersion, kind, name, namespace: metadata.namespace, uid },
    type,
    reason,
    message,
    source: { component: controller },
    reportingComponent: controller,
    firstTimestamp: now,
    lastTimestamp: now,
    count: 1,
  };
  return { method: 'POST', type: EVENTS, namespace, body };
}

/** Records the Events of one cluster. */
export class EventRecorder {
  private readonly warnedAt = new Map<string, number>();

  constructor(private readonly log: Logger) {}

  /** Sends those that are not among `earlier`, and returns the digests that the key's next run takes as sent. */
  async record(
    controller: string,
    events: KubeEvent[],
    earlier: readonly string[],
    sender: WriteSender,
  ): Promise<string[]> {
    if (events.length === 0) return [];
    const distinct = new Map(
      events.map((event) => [
        digest([event.regarding.metadata.uid, event.type, event.reason, event.message]),
        event,
      ]),
    );
    const fresh = [...distinct].filter(([id]) => !earlier.includes(id));
    for (const [id] of fresh.splice(MAX_PER_RUN)) distinct.delete(id);
    await Promise.all(
      fresh.map(async ([id, event]) => {
        const shown = shownEvent(event);
        const post = requestFor(controller, event.regarding, shown);
        try {
          await sender.sendEvent(post, shown);
        } catch (error) {
          if (isApiError(error, 403)) return this.noteRefusal(post.namespace, error.message);
          distinct.delete(id);
          this.log.debug(`an Event was not recorded: ${messageOf(error)}`);
        }
      }),
    );
    return [...distinct.keys()];
  }

  private noteRefusal(namespace: string, message: string): void {
    const now = performance.now();
    for (const [warned, at] of this.warnedAt)
      if (now - at > QUIET_AFTER_REFUSAL_MS) this.warnedAt.delete(warned);
    if (this.warnedAt.has(namespace) || message.includes('being terminated')) return;
    this.warnedAt.set(namespace, now);
    this.log.warn(`no permission to create events in namespace ${namespace}`);
  }
}
