// Builds an update's pod. Its containers, its volume `share` and its paths have the names that the Pulumi operator gives
// them, so that a template for the one fits the other.
import { type Container, Pod, type PodSpec, type PodTemplateSpec } from 'longshore';
import type { Stack } from '../resources.ts';
import { deadlineOf, type Settings } from '../settings.ts';
import { type Workspace, workspaceOf } from '../templates.ts';
import { INPUTS_GATE, POD_FINALIZER, type Purpose, PURPOSE_ANNOTATION, STACK_LABEL } from './kinds.ts';
import {
  CA_FILE,
  ENV_FILE,
  INPUTS_DIRECTORY,
  INPUTS_FILE,
  inputsName,
  RUNNER_DIRECTORY,
  RUNNER_IN_IMAGE,
  SHARE,
} from './layout.ts';

export const PULUMI_CONTAINER = 'pulumi';
/** The keys of the inputs' Secret. */
export const FETCH_KEY = 'fetch';
export const UPDATE_KEY = 'update';

const PULUMI_IMAGE = 'pulumi/pulumi:3.248.0';
/** The operator has one init container to bring its agent and one to fetch. Here one does both. */
const INIT_CONTAINERS = ['bootstrap', 'fetch'];
/** After Pulumi has stopped, the runner has this long to store its record. */
const LAST_SECONDS = 30;
const USER = { runAsNonRoot: true, runAsUser: 1000, runAsGroup: 1000 };
const UNPRIVILEGED = { allowPrivilegeEscalation: false, capabilities: { drop: ['ALL'] } };
/** The lists that a strategic merge joins, among those that the pod has, with what identifies an item. */
const MERGE_KEYS: Record<string, string> = {
  initContainers: 'name',
  containers: 'name',
  volumes: 'name',
  env: 'name',
  volumeMounts: 'mountPath',
};
/** An inline `csi` volume lasts only if its driver happens to keep it, which a pod does not say. A claim does say so. */
const TEMPORARY_VOLUMES = [
  'emptyDir',
  'ephemeral',
  'csi',
  'gitRepo',
  'projected',
  'secret',
  'configMap',
  'downwardAPI',
  'image',
];

type Fields = Record<string, unknown>;
const isFields = (value: unknown): value is Fields =>
  typeof value === 'object' && value !== null && !Array.isArray(value);

/** As Kubernetes does it, the template's items come first. A null counts as not given, as it does for the operator. */
function merge<T>(base: T, template: unknown, field = ''): T {
  const key = Object.hasOwn(MERGE_KEYS, field) ? MERGE_KEYS[field] : undefined;
  if (key && Array.isArray(base) && Array.isArray(template)) {
    const [ours, theirs] = [base as Fields[], template as Fields[]];
    const joined = theirs.map((item) =>
      merge(
        ours.find((own) => own[key] === item[key]),
        item,
      ),
    );
    return [...joined, ...ours.filter((own) => !theirs.some((item) => item[key] === own[key]))] as T;
  }
  if (!isFields(base) || !isFields(template)) return (template ?? base) as T;
  const names = Object.keys({ ...base, ...template });
  return Object.fromEntries(names.map((name) => [name, merge(base[name], template[name], name)])) as T;
}

export function podFor(stack: Stack, purpose: Purpose, settings: Settings): Pod {
  const { name } = purpose.attempt;
  const workspace = workspaceOf(stack.spec);
  const own = plainSpec(stack, name, workspace, settings);
  const { metadata, spec }: PodTemplateSpec = merge({ spec: own }, workspace.podTemplate);
  const common = {
    env: [{ name: 'PULUMI_ENV', value: ENV_FILE }],
    ...(workspace.securityProfile !== 'baseline' && { securityContext: UNPRIVILEGED }),
  };
  const complete = (container: Container): Container =>
    merge<Partial<Container>>(common, container) as Container;
  const isOnlyPatch = ({ name, image }: Container): boolean => INIT_CONTAINERS.includes(name) && !image;
  return Pod.of({
    metadata: {
      name,
      namespace: stack.metadata.namespace,
      labels: {
        'app.kubernetes.io/managed-by': 'longshore',
        ...metadata?.labels,
        [STACK_LABEL]: stack.metadata.name,
      },
      annotations: { ...metadata?.annotations, [PURPOSE_ANNOTATION]: JSON.stringify(purpose) },
      finalizers: [POD_FINALIZER],
    },
    spec: {
      ...spec,
      // A second start would be a second update.
      restartPolicy: 'Never',
      // A pod that names its node may have no gate.
      ...(!spec!.nodeName && { schedulingGates: [...(spec!.schedulingGates ?? []), { name: INPUTS_GATE }] }),
      initContainers: spec!.initContainers!.filter((container) => !isOnlyPatch(container)).map(complete),
      containers: spec!.containers.map(complete),
    },
  });
}

function plainSpec({ spec }: Stack, name: string, workspace: Workspace, settings: Settings): PodSpec {
  const { securityProfile, imagePullPolicy, env, envFrom, resources } = workspace;
  const isRestricted = securityProfile !== 'baseline';
  const inputsOf = (key: string): object => ({
    secret: { name: inputsName(name), items: [{ key, path: INPUTS_FILE }] },
  });
  const mountsOf = (inputs: string): Container['volumeMounts'] => [
    { name: 'share', mountPath: SHARE },
    { name: inputs, mountPath: INPUTS_DIRECTORY, readOnly: true },
  ];
  const fetches = spec.projectRepo || spec.fluxSource || spec.programRef || workspace.local;
  const at = (file: string): string => `${RUNNER_DIRECTORY}/${file}`;
  return {
    serviceAccountName: workspace.serviceAccountName || spec.serviceAccountName || 'default',
    // The program's environment is the container's, and is not to change with the namespace's Services.
    enableServiceLinks: false,
    activeDeadlineSeconds: Math.ceil(deadlineOf(settings) / 1000),
    terminationGracePeriodSeconds: Math.ceil(settings.pulumi.stopTimeout / 1000) + LAST_SECONDS,
    securityContext: { seccompProfile: { type: 'RuntimeDefault' }, ...(isRestricted && USER) },
    initContainers: [
      {
        name: fetches ? 'fetch' : 'bootstrap',
        image: settings.runnerImage,
        command: ['node', RUNNER_IN_IMAGE, 'fetch'],
        // A quota wants them of every container, and these cost a pod nothing more.
        resources,
        volumeMounts: mountsOf('longshore-fetch'),
      },
    ],
    containers: [
      {
        name: PULUMI_CONTAINER,
        image: workspace.image || settings.image || (isRestricted ? `${PULUMI_IMAGE}-nonroot` : PULUMI_IMAGE),
        imagePullPolicy,
        command: [at('ld.so'), '--library-path', RUNNER_DIRECTORY, at('node'), at('runner.mjs'), 'update'],
        env,
        envFrom,
        resources,
        volumeMounts: mountsOf('longshore-update'),
      },
    ],
    volumes: [
      { name: 'share', emptyDir: {} },
      { name: 'longshore-fetch', projected: { sources: [inputsOf(FETCH_KEY)] } },
      {
        name: 'longshore-update',
        projected: {
          sources: [
            inputsOf(UPDATE_KEY),
            { configMap: { name: 'kube-root-ca.crt', items: [{ key: CA_FILE, path: CA_FILE }] } },
          ],
        },
      },
    ],
  };
}

export function pulumiContainerOf({ spec }: Pod): Container | undefined {
  return spec?.containers.find(({ name }) => name === PULUMI_CONTAINER);
}

/** Where a `file://` backend would not be lost with the pod. */
export function lastingPathsOf(pod: Pod): string[] {
  const lasting = (pod.spec?.volumes ?? []).filter(
    (volume) => !TEMPORARY_VOLUMES.some((type) => type in volume),
  );
  const mounts = pulumiContainerOf(pod)?.volumeMounts ?? [];
  return mounts
    .filter(({ name }) => lasting.some((volume) => volume.name === name))
    .map(({ mountPath }) => mountPath);
}
