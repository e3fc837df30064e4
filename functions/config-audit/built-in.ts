// Tells the roles and bindings that come with Kubernetes from those that someone has made or changed.
import type { Context, Kind, Publication, Stored } from 'longshore';
import { digestOf } from '../reports/index.ts';

/** The field managers of the control plane, which k3s runs under its own name. */
const CONTROL_PLANE = /^(kube-apiserver|kube-controller-manager|clusterrole-aggregation-controller|k3s)$/;

/**
 * The label stays on a default that was edited, and on a copy of one, so the field managers decide. The mirror lacks
 * them: they are read once for each version of the object, and the answer is kept in the publication's `version`.
 */
export async function provenanceOf(
  ctx: Context,
  kind: Kind,
  { metadata }: Stored,
): Promise<Pick<Publication, 'builtIn' | 'version'>> {
  if (metadata.labels?.['kubernetes.io/bootstrapping'] !== 'rbac-defaults') return {};
  const version = digestOf([metadata.uid, metadata.resourceVersion]);
  if (version === (await ctx.publishedVersion())) return { builtIn: true, version };
  const whole = await ctx.get(kind, { name: metadata.name, namespace: metadata.namespace }, { live: true });
  const managers = whole?.metadata.managedFields?.map(({ manager = '' }) => manager) ?? [];
  // Once an object's managed fields are cleared, the API server records no later edit.
  const isUntouched = managers.length > 0 && managers.every((name) => CONTROL_PLANE.test(name));
  return isUntouched ? { builtIn: true, version } : {};
}
