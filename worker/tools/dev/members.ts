import type { ClusterRef } from '../../model/cluster.ts';

export const HUB_CONTEXT = 'hub';

export interface DevMember {
  ref: ClusterRef;
  labels: Record<string, string>;
}

/** The clusters beside the hub, in the order in which `--clusters` adds them. A name is also a context. */
export const DEV_MEMBERS: DevMember[] = [
  { ref: { tenant: 'shop', name: 'staging' }, labels: { env: 'staging', region: 'us' } },
  { ref: { tenant: 'shop', name: 'production' }, labels: { env: 'production', region: 'eu' } },
  { ref: { tenant: 'blog', name: 'preview' }, labels: { env: 'staging', region: 'eu' } },
  { ref: { tenant: 'blog', name: 'live' }, labels: { env: 'production', region: 'us' } },
];
