// Links to the views of an object and of a cluster.

import type { VNode } from 'preact';
import type { InCluster } from '../api.ts';
import { objectName } from '../format.ts';
import { href } from '../route.ts';
import { useIdentity } from '../session.ts';
import { Name } from './basics.tsx';

/** An object by its kind, or else by a controller's key, whose page is that of the object it works for. */
export interface Named extends InCluster {
  kind?: string | null;
  controller?: string;
  namespace?: string | null;
  name: string;
}

/** Only what names it, as the API and the address take it. */
export function namingParams({
  tenant,
  cluster,
  kind,
  controller,
  namespace,
  name,
}: Named): Record<'tenant' | 'cluster' | 'name', string> &
  Partial<Record<'kind' | 'controller' | 'namespace', string>> {
  return { tenant, cluster, ...(kind ? { kind } : { controller }), namespace: namespace || undefined, name };
}

export const keyHref = (named: Named): string => href('object', namingParams(named));

export function ObjectLink({ of }: { of: Named }): VNode {
  return (
    <a href={keyHref(of)}>
      {of.kind && <span class="muted">{of.kind} </span>}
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
