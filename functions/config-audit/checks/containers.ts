import type { Container, PodSpec } from 'longshore';
import type { PodView } from '../check.ts';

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
): (pod: PodView) => string[] {
  return (pod) =>
    pod.containers.flatMap((container) => {
      const text = fault(container, pod);
      return text ? [`Container "${container.name}" ${text}`] : [];
    });
}
