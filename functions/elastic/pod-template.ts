// The Pod template of a node set or a Kibana. What the user sets replaces the default field by field, except that
// lists of named things are merged by name, and that our labels and annotations stay.
import { createHash } from 'node:crypto';
import { type Container, encodeJson, type PodSpec, type PodTemplateSpec } from 'longshore';
import { isBlank } from './checks.ts';
import { POD_DIGEST } from './names.ts';
import type { PodTemplate } from './schema.ts';

export interface DefaultPod {
  labels: Record<string, string>;
  annotations?: Record<string, string>;
  /** The labels of the Pods that it would rather not share a host with. */
  peers: Record<string, string>;
  /** Its one container is the main one. */
  spec: PodSpec;
}

/** `inputs` is whatever else takes a restart to change. `resources` overrides single requests and limits. */
export function podTemplateOf(
  ours: DefaultPod,
  { podTemplate, resources }: { podTemplate?: PodTemplate; resources?: Container['resources'] },
  inputs: unknown[],
): PodTemplateSpec {
  const template = mergePod({ ...ours, spec: withCommonDefaults(ours) }, podTemplate, resources);
  template.metadata!.annotations![POD_DIGEST] = digestOf([template, ...inputs]);
  return template;
}

function withCommonDefaults({ peers, spec }: DefaultPod): PodSpec {
  const podAffinityTerm = { topologyKey: 'kubernetes.io/hostname', labelSelector: { matchLabels: peers } };
  return {
    ...spec,
    automountServiceAccountToken: false,
    affinity: {
      podAntiAffinity: {
        preferredDuringSchedulingIgnoredDuringExecution: [{ weight: 100, podAffinityTerm }],
      },
    },
    containers: spec.containers.map((main) => ({
      ...main,
      resources: { requests: { memory: '2Gi' }, limits: { memory: '2Gi' } },
      securityContext: {
        allowPrivilegeEscalation: false,
        capabilities: { drop: ['ALL'] },
        readOnlyRootFilesystem: true,
        ...main.securityContext,
      },
    })),
  };
}

/** The order of an object's keys depends on who serialized it, and must not restart a cluster. */
function sorted(value: unknown): unknown {
  if (typeof value !== 'object' || !value) return value;
  if (Array.isArray(value)) return value.map(sorted);
  const entries = Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1));
  return Object.fromEntries(entries.map(([key, inner]) => [key, sorted(inner)]));
}

const digestOf = (value: unknown): string =>
  createHash('sha256')
    .update(encodeJson(sorted(value)))
    .digest('hex')
    .slice(0, 16);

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

function mergePod(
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
  // An entry that adjusts one of ECK's own, and has none of ours to adjust, would run the server and never end.
  const added = (spec.initContainers ?? []).filter(
    ({ name, command }) => command || !name.startsWith('elastic-internal-'),
  );
  const initNames = [...(ours.spec.initContainers ?? []), ...added].map(({ name }) => name);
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
