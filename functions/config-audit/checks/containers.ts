import type { Container, PodSpec } from 'longshore';
import type { Fault, PodView } from '../check.ts';

type Own = NonNullable<Container['securityContext']>;

/** The settings that a container takes from its Pod unless it has its own. */
export const INHERITED = [
  'runAsUser',
  'runAsGroup',
  'runAsNonRoot',
  'seLinuxOptions',
  'seccompProfile',
  'appArmorProfile',
  'windowsOptions',
] as const;

export function inForce<Name extends (typeof INHERITED)[number]>(
  name: Name,
  container: Container,
  pod: PodSpec,
): Own[Name] {
  return container.securityContext?.[name] ?? (pod.securityContext?.[name] as Own[Name]);
}

/** A check's `run`, from a function that completes "Container NAME …" for one that fails. */
export function eachContainer(
  fault: (container: Container, pod: PodView) => string | false | undefined,
): (pod: PodView) => Fault[] {
  return (pod) =>
    pod.containers.flatMap((container) => {
      const text = fault(container, pod);
      return text ? [{ container: container.name, message: `Container "${container.name}" ${text}` }] : [];
    });
}

/** A check's `run`, for a setting that the Pod Security Standards forbid on the Pod and on each container alike. */
export function forbids(
  setting: string,
  isSet: (context: Pick<Own, (typeof INHERITED)[number]>) => boolean | undefined,
): (pod: PodView) => Fault[] {
  const inContainers = eachContainer(
    ({ securityContext = {} }) => isSet(securityContext) && `has ${setting}`,
  );
  return (pod) => [
    ...(isSet(pod.spec.securityContext ?? {}) ? [`The Pod has ${setting}`] : []),
    ...inContainers(pod),
  ];
}
