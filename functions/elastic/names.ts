// The names, labels and annotations of a cluster's objects. They are ECK's, so that its clusters can be taken over.
import type { KubeObject, LabelSelector, Stored } from 'longshore';

export const CONTROLLER = 'elasticsearch';
export const ES = 'elasticsearch.k8s.elastic.co/';
export const ECK = 'eck.k8s.elastic.co/';

export const TYPE_LABEL = 'common.k8s.elastic.co/type';
export const CLUSTER_LABEL = `${ES}cluster-name`;
export const SET_LABEL = `${ES}statefulset-name`;
export const VERSION_LABEL = `${ES}version`;
export const SCHEME_LABEL = `${ES}http-scheme`;
/** A Pod has one for every role, which is `true` or `false`. The role `data` sets those of all tiers too. */
export const roleLabel = (role: string): string => `${ES}node-${role}`;

/** On the resource: the first masters' names, joined by commas, until the cluster has formed. */
export const INITIAL_MASTERS = `${ES}initial-master-nodes`;
/** On the resource: the cluster has formed, and is never bootstrapped again. */
export const CLUSTER_UUID = `${ES}cluster-uuid`;
export const RESTART_TRIGGER = `${ECK}restart-trigger`;
/** On a Pod and its template: a digest of all that takes a restart to change. */
export const POD_DIGEST = 'longshore.dev/pod-digest';

export const CONTAINER = 'elasticsearch';
export const DATA_VOLUME = 'elasticsearch-data';
export const HOME = '/usr/share/elasticsearch';
export const HTTP_PORT = 9200;
export const TRANSPORT_PORT = 9300;
export const READINESS_PORT = 8080;

/** What is named after the cluster: `nameOf('logs', 'http')` is `logs-es-http`. A node set's StatefulSet is one too. */
export const nameOf = (cluster: string, suffix: string): string => `${cluster}-es-${suffix}`;
export const configSecretOf = (statefulSet: string): string => nameOf(statefulSet, 'config');
export const transportSecretOf = (statefulSet: string): string => nameOf(statefulSet, 'transport-certs');

export function podNames(statefulSet: string, count = 0): string[] {
  return Array.from({ length: count }, (_, ordinal) => `${statefulSet}-${ordinal}`);
}

export function clusterLabels(cluster: string): Record<string, string> {
  return { [TYPE_LABEL]: 'elasticsearch', [CLUSTER_LABEL]: cluster };
}

/** These are also the StatefulSet's selector. */
export function setLabels(cluster: string, statefulSet: string): Record<string, string> {
  return { ...clusterLabels(cluster), [SET_LABEL]: statefulSet };
}

/** The options of `ctx.list` that find a cluster's objects. */
export function partsOf({ metadata }: KubeObject): { namespace?: string; selector: LabelSelector } {
  return { namespace: metadata.namespace, selector: { matchLabels: clusterLabels(metadata.name) } };
}

export function isChildOf(owner: Stored, { metadata }: Stored): boolean {
  return !!metadata.ownerReferences?.some(({ uid }) => uid === owner.metadata.uid);
}

/** Marks a Secret that users copy elsewhere, where an owner reference would get the copy deleted. */
export function ownerLabels({ kind, metadata }: KubeObject): Record<string, string> {
  return {
    [`${ECK}owner-name`]: metadata.name,
    [`${ECK}owner-namespace`]: metadata.namespace!,
    [`${ECK}owner-kind`]: kind,
  };
}
