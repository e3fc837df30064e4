import { posix } from 'node:path';
import { definePodCheck, type PodCheck } from '../check.ts';
import { eachContainer, forbids } from './containers.ts';

const DOCKER_SOCKETS = ['/var/run/docker.sock', '/run/docker.sock'];
const SYSTEM_PATHS = ['/', '/boot', '/dev', '/etc', '/lib', '/proc', '/sys', '/usr', '/var/lib/docker'];
/** hostPath has a check of its own. */
const USUAL_VOLUME_FIELDS = new Set([
  'name',
  'configMap',
  'csi',
  'downwardAPI',
  'emptyDir',
  'ephemeral',
  'hostPath',
  'image',
  'persistentVolumeClaim',
  'projected',
  'secret',
]);

const sets =
  (field: 'hostIPC' | 'hostNetwork' | 'hostPID'): PodCheck['run'] =>
  ({ spec }) =>
    spec[field] ? [`The Pod sets ${field}`] : [];

const mounts =
  (matters: (path: string) => boolean): PodCheck['run'] =>
  ({ spec }) =>
    (spec.volumes ?? []).flatMap(({ name, hostPath }) =>
      hostPath && matters(hostPath.path) ? [`Volume "${name}" is the node's ${hostPath.path}`] : [],
    );

export const HOST_CHECKS = [
  definePodCheck({
    id: 'KSV006',
    severity: 'HIGH',
    title: "Docker's socket is mounted",
    description: 'Whoever can use it can start any container on the node.',
    remediation: 'Remove the volume.',
    run: mounts((path) => DOCKER_SOCKETS.includes(posix.normalize(path))),
  }),
  definePodCheck({
    id: 'KSV007',
    severity: 'LOW',
    title: 'Host aliases are set',
    description: 'They send traffic for a name to a fixed address, whatever DNS says.',
    remediation: 'Remove hostAliases, and use a Service or DNS.',
    run: ({ spec }) => (spec.hostAliases?.length ? ['The Pod sets hostAliases'] : []),
  }),
  definePodCheck({
    id: 'KSV008',
    severity: 'HIGH',
    title: "The node's IPC namespace is shared",
    description: "The Pod can read the shared memory of the node's processes.",
    remediation: 'Remove hostIPC.',
    run: sets('hostIPC'),
  }),
  definePodCheck({
    id: 'KSV009',
    severity: 'HIGH',
    title: "The node's network is shared",
    description: "The Pod reaches the node's loopback services, and NetworkPolicies may not hold for it.",
    remediation: 'Remove hostNetwork.',
    run: sets('hostNetwork'),
  }),
  definePodCheck({
    id: 'KSV010',
    severity: 'HIGH',
    title: "The node's process namespace is shared",
    description: 'The Pod sees every process on the node, with its arguments.',
    remediation: 'Remove hostPID.',
    run: sets('hostPID'),
  }),
  definePodCheck({
    id: 'KSV023',
    severity: 'MEDIUM',
    title: 'A path of the node is mounted',
    description: "The node's files hold credentials, and other Pods' data.",
    remediation: 'Replace the hostPath volume with a claim or an emptyDir.',
    run: mounts(() => true),
  }),
  definePodCheck({
    id: 'KSV024',
    severity: 'HIGH',
    title: 'A port of the node is taken',
    description: 'Whoever reaches the node reaches the container.',
    remediation: 'Remove hostPort, and use a Service.',
    run: eachContainer(({ ports = [] }) => {
      const taken = ports.flatMap(({ hostPort }) => hostPort || []);
      return taken.length > 0 && `has hostPort ${taken.join(', ')}`;
    }),
  }),
  definePodCheck({
    id: 'KSV028',
    severity: 'LOW',
    title: 'A volume names its storage directly',
    description: "Such a volume bypasses the cluster's control over who mounts what.",
    remediation: 'Use a PersistentVolumeClaim.',
    run: ({ spec }) =>
      (spec.volumes ?? []).flatMap((volume) =>
        Object.keys(volume)
          .filter((field) => !USUAL_VOLUME_FIELDS.has(field))
          .map((type) => `Volume "${volume.name}" is of type ${type}`),
      ),
  }),
  definePodCheck({
    id: 'KSV103',
    severity: 'MEDIUM',
    title: 'A Windows container is a host process',
    description: "It runs on the node itself, with the node's network and files.",
    remediation: 'Remove securityContext.windowsOptions.hostProcess.',
    run: forbids('hostProcess: true', ({ windowsOptions }) => windowsOptions?.hostProcess),
  }),
  definePodCheck({
    id: 'KSV121',
    severity: 'HIGH',
    title: 'A system directory of the node is mounted',
    description: "It lays open the node's credentials, devices or programs.",
    remediation: 'Mount only the file or subdirectory that is needed, read-only.',
    run: mounts((path) => SYSTEM_PATHS.includes(posix.resolve('/', path))),
  }),
];
