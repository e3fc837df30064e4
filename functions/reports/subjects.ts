// What a report is about, as a controller's key and as labels.
import type { KubeObject, ObjectKey, OwnerReference } from 'longshore';
import { isLabelValue, nameHash } from './names.ts';

export interface Subject {
  kind: string;
  name: string;
  namespace?: string | undefined;
}

/** Each dashboard selects on the labels of one operator, so reports carry both. */
export const LABEL_FAMILIES = ['trivy-operator', 'starboard'];

export function subjectOf({ kind, metadata: { name, namespace } }: KubeObject): Subject {
  return { kind, name, namespace };
}

/** One controller serves many kinds, so the kind is part of the key's name: `ReplicaSet:web-5d9c`. */
export function keyOf({ kind, name, namespace }: Subject): ObjectKey {
  return { name: `${kind}:${name}`, namespace };
}

export function subjectOfKey({ name, namespace }: ObjectKey): Subject {
  const colon = name.indexOf(':');
  return { kind: name.slice(0, Math.max(colon, 0)), name: name.slice(colon + 1), namespace };
}

export function controllerOf({ metadata }: KubeObject): OwnerReference | undefined {
  return metadata.ownerReferences?.find(({ controller }) => controller);
}

function labelOrAnnotation(
  { metadata: { labels, annotations } }: KubeObject,
  suffix: string,
): string | undefined {
  const names = LABEL_FAMILIES.map((family) => `${family}.${suffix}`);
  return names.map((name) => labels?.[name] ?? annotations?.[name]).find(Boolean);
}

/** A report's subject, from its owner reference or else from the labels of either operator. */
export function subjectOfReport(report: KubeObject): Subject | undefined {
  const { kind, name } = controllerOf(report) ?? {
    kind: labelOrAnnotation(report, 'resource.kind'),
    name: labelOrAnnotation(report, 'resource.name'),
  };
  return kind && name ? { kind, name, namespace: report.metadata.namespace } : undefined;
}

export function containerOfReport(report: KubeObject): string | undefined {
  return labelOrAnnotation(report, 'container.name');
}

/** It is on the second and later reports of a container that runs several images. */
export const NUMBER_LABEL = 'longshore.dev/report-number';

export function numberOfReport({ metadata }: KubeObject): number {
  return Math.max(Number.parseInt(metadata.labels?.[NUMBER_LABEL] ?? '', 10) || 1, 1);
}

/** The labels of both families. A name that is unfit for a label becomes an annotation, and its hash the label. */
export function labelsFor(
  { kind, name, namespace = '' }: Subject,
  container?: string,
): Record<'labels' | 'annotations', Record<string, string>> {
  const fits = isLabelValue(name);
  const inFamilies = (values: Record<string, string>): Record<string, string> =>
    Object.fromEntries(
      LABEL_FAMILIES.flatMap((family) =>
        Object.entries(values).map(([suffix, value]) => [`${family}.${suffix}`, value]),
      ),
    );
  return {
    labels: inFamilies({
      'resource.kind': kind,
      ...(fits ? { 'resource.name': name } : { 'resource.name-hash': nameHash(name) }),
      ...(kind !== 'Node' && { 'resource.namespace': namespace }),
      ...(container !== undefined && { 'container.name': container }),
    }),
    annotations: inFamilies(fits ? {} : { 'resource.name': name }),
  };
}
