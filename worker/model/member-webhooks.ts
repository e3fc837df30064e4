// What the roles share about the webhooks in a member of a fleet: their configurations' name, and how they stand.

import type { KubeObject } from '../../infra/kube/types.ts';

/** Longshore's ServiceAccount in a member. Each registration has its own, so several can share a cluster. */
export interface MemberAccount {
  systemNamespace: string;
  serviceAccount: string;
}

/** Whether a member's API server calls the webhooks that are enabled there. */
export interface MemberWebhookStatus {
  registered: boolean;
  /** Why not, or else what is still in doubt. Fit for the tenant to read. */
  problem: string | null;
}

/** Unlike that of an installation in the same cluster, whatever the accounts are called. */
export function memberConfigurationName({ serviceAccount, systemNamespace }: MemberAccount): string {
  return `${serviceAccount}.${systemNamespace}.member.longshore.dev`;
}

/** Undefined for a name that `memberConfigurationName` cannot have made. */
export function accountOfConfiguration(name: string): MemberAccount | undefined {
  const [, serviceAccount, systemNamespace] =
    /^([a-z\d.-]{1,253})\.([a-z\d-]{1,63})\.member\.longshore\.dev$/.exec(name) ?? [];
  return serviceAccount && systemNamespace ? { serviceAccount, systemNamespace } : undefined;
}

/** On a member's configuration: when each entry was added, as `NAME=TIME` with spaces between. */
export const SINCE_ANNOTATION = 'longshore.dev/since';

/** On a member's configuration: when a review from that member first reached a gateway. */
export const REACHED_ANNOTATION = 'longshore.dev/reached';
/** The write that brought the first review got its time before that arrived. */
const FIRST_REVIEW_MS = 5000;

type Configuration = KubeObject & { webhooks?: { name: string }[] };

/** In whole seconds, so that it compares with an object's times. */
export function timestampOf(epochMs: number): string {
  return new Date(epochMs).toISOString().replace(/\.\d+/, '');
}

/** By the name of each entry, since when it has reviewed the member's writes. Empty until a review has arrived. */
export function reviewingSince(configuration: Configuration): Map<string, string> {
  const reachedAt = Date.parse(configuration.metadata.annotations?.[REACHED_ANNOTATION] ?? '');
  if (Number.isNaN(reachedAt)) return new Map();
  const first = timestampOf(reachedAt - FIRST_REVIEW_MS);
  return new Map(
    [...entryTimes(configuration)].map(([name, added]) => [name, added > first ? added : first]),
  );
}

/** By the name of each entry, since when a member's configuration has had it. */
export function entryTimes(configuration: Configuration): Map<string, string> {
  const { annotations, creationTimestamp = '' } = configuration.metadata;
  const noted = annotations?.[SINCE_ANNOTATION]?.split(' ').map((pair) => pair.split('=')) ?? [];
  const since = (name: string): string => noted.find(([entry]) => entry === name)?.[1] ?? creationTimestamp;
  return new Map(configuration.webhooks?.map(({ name }) => [name, since(name)]));
}
