// Merges a user's podTemplate over the default Pod. What the user sets replaces the default field by field, except that
// lists of named things are merged by name, and that our labels and annotations stay.
import type { Container, PodSpec, PodTemplateSpec } from 'longshore';
import { isBlank } from './checks.ts';
import type { PodTemplate } from './schema.ts';

export interface DefaultPod {
  labels: Record<string, string>;
  annotations?: Record<string, string>;
  /** Its first container is the main one. */
  spec: PodSpec;
}

/** The user's items come last, so that their variables can refer to ours, and their init containers find our files. */
function mergeBy<T>(ours: T[] = [], theirs: T[] = [], ...keys: (keyof T)[]): T[] {
  const isReplaced = (item: T): boolean => theirs.some((own) => keys.some((key) => own[key] === item[key]));
  return [...ours.filter((item) => !isReplaced(item)), ...theirs];
}

function mergeContainer(ours: Partial<Container>, theirs: Container): Container {
  const merged = {
    ...ours,
    ...theirs,
    resources: isBlank(theirs.resources) ? ours.resources : theirs.resources,
    env: mergeBy(ours.env, theirs.env, 'name'),
    ports: mergeBy(ours.ports, theirs.ports, 'name', 'containerPort'),
    volumeMounts: mergeBy(ours.volumeMounts, theirs.volumeMounts, 'mountPath'),
  };
  // The API server stores no empty list, so the object would never look as it was applied.
  for (const list of ['env', 'ports', 'volumeMounts'] as const)
    if (merged[list].length === 0) delete (merged as Container)[list];
  return merged;
}

/** `resources` overrides single requests and limits of the main container. */
export function mergePod(
  ours: DefaultPod,
  { metadata, spec = {} }: PodTemplate = {},
  resources: Container['resources'] = {},
): PodTemplateSpec {
  const [base] = ours.spec.containers as [Container];
  const given = spec.containers?.find(({ name }) => name === base.name) ?? { name: base.name };
  const sized = (['requests', 'limits'] as const)
    .filter((part) => !isBlank(resources[part]))
    .map((part) => [part, { ...given.resources?.[part], ...resources[part] }]);
  const main = mergeContainer(base, {
    ...given,
    resources: { ...given.resources, ...(Object.fromEntries(sized) as object) },
  });

  /** An init container with no image of its own prepares the main one's files, so it must run as the same user. */
  function initContainer(container: Container): Container {
    const own = ours.spec.initContainers?.find(({ name }) => name === container.name);
    const { image, imagePullPolicy, securityContext } = main;
    const inherited = {
      env: base.env,
      volumeMounts: main.volumeMounts,
      ...(!container.image && {
        image,
        imagePullPolicy,
        // A sidecar's requests would add to the main container's.
        resources: container.restartPolicy ? undefined : main.resources,
        securityContext: { ...securityContext, readOnlyRootFilesystem: undefined },
      }),
    };
    return mergeContainer({ ...inherited, ...own }, container);
  }
  const initNames = [...(ours.spec.initContainers ?? []), ...(spec.initContainers ?? [])].map(
    ({ name }) => name,
  );
  const initContainers = [...new Set(initNames)].map((name) =>
    initContainer(spec.initContainers?.find((each) => each.name === name) ?? { name }),
  );
  return {
    metadata: {
      labels: { ...metadata?.labels, ...ours.labels },
      annotations: { ...metadata?.annotations, ...ours.annotations },
    },
    spec: {
      ...ours.spec,
      ...spec,
      securityContext: {
        seccompProfile: { type: 'RuntimeDefault' },
        ...(spec.securityContext ?? ours.spec.securityContext),
      },
      containers: [main, ...(spec.containers ?? []).filter((each) => each !== given)],
      initContainers: initContainers.length > 0 ? initContainers : undefined,
      volumes: mergeBy(ours.spec.volumes, spec.volumes, 'name'),
    },
  };
}
