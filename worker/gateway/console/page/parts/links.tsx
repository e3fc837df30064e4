// Links to the views of an object and of a cluster.

import type { VNode } from 'preact';
import type { InCluster } from '../api.ts';
import { objectName } from '../format.ts';
import { href } from '../route.ts';
import { useIdentity } from '../session.ts';
import { Name } from './basics.tsx';

export interface KeyRef extends InCluster {
  controller: string;
  namespace?: string | null;
  name: string;
}

/** Only what names the key, as the API and the address take it. */
export function keyParams(key: KeyRef): Omit<KeyRef, 'namespace'> & { namespace: string | undefined } {
  const { tenant, cluster, controller, namespace, name } = key;
  return { tenant, cluster, controller, namespace: namespace || undefined, name };
}

export const keyHref = (key: KeyRef): string => href('object', keyParams(key));

export function ObjectLink({ of }: { of: KeyRef }): VNode {
  return (
    <a href={keyHref(of)}>
      <Name>{objectName(of)}</Name>
    </a>
  );
}

/** The tenant is left out for a user who sees only one. */
export function ClusterLink({ tenant, cluster }: InCluster): VNode {
  return (
    <a href={href('cluster', { tenant, cluster })}>
      {useIdentity().tenants.length > 1 && (
        <span class="muted">
          <Name>{`${tenant}/`}</Name>
        </span>
      )}
      <Name>{cluster}</Name>
    </a>
  );
}
