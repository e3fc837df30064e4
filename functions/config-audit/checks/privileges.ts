import type { Container } from 'longshore';
import { definePodCheck, type PodCheck } from '../check.ts';
import { eachContainer, inForce, INHERITED } from './containers.ts';

/** Container runtimes take a capability in any case, and some with its prefix. */
const capabilities = ({ securityContext }: Container, list: 'add' | 'drop'): string[] =>
  (securityContext?.capabilities?.[list] ?? []).map((name) => name.toUpperCase().replace(/^CAP_/, ''));

const keepsDefaults = (container: Container): string | false =>
  !capabilities(container, 'drop').includes('ALL') && 'does not drop ALL capabilities';

const adds = (names: string[]): string | false => names.length > 0 && `adds ${names.join(', ')}`;

const gains = (capability: string): PodCheck['run'] =>
  eachContainer((container) =>
    adds(capabilities(container, 'add').filter((name) => name === capability || name === 'ALL')),
  );

const FIRST_UNPRIVILEGED_PORT = 1024;

const isEmpty = (context: object = {}): boolean => Object.keys(context).length === 0;

export const PRIVILEGE_CHECKS = [
  definePodCheck({
    id: 'KSV001',
    severity: 'MEDIUM',
    title: 'Privilege escalation is allowed',
    description: 'A setuid program in the container can gain more rights than its parent had.',
    remediation: "Set allowPrivilegeEscalation to false in each container's securityContext.",
    run: eachContainer(
      ({ securityContext }) =>
        securityContext?.allowPrivilegeEscalation !== false &&
        'does not set allowPrivilegeEscalation to false',
    ),
  }),
  definePodCheck({
    id: 'KSV003',
    severity: 'LOW',
    title: 'Not all capabilities are dropped',
    description: 'The runtime grants about a dozen capabilities that few programs need.',
    remediation: 'Put ALL in securityContext.capabilities.drop, and add back what is needed.',
    run: eachContainer(keepsDefaults),
  }),
  definePodCheck({
    id: 'KSV004',
    severity: 'LOW',
    title: 'No capability is dropped',
    description: 'The container keeps every capability that the runtime grants.',
    remediation: 'List the unneeded ones, or ALL, in securityContext.capabilities.drop.',
    run: eachContainer((container) => capabilities(container, 'drop').length === 0 && 'drops no capability'),
  }),
  definePodCheck({
    id: 'KSV005',
    severity: 'HIGH',
    title: 'SYS_ADMIN is added',
    description: 'This capability allows mounts and much else that leads out of a container.',
    remediation: 'Remove it from securityContext.capabilities.add.',
    run: gains('SYS_ADMIN'),
  }),
  definePodCheck({
    id: 'KSV014',
    severity: 'HIGH',
    title: 'The root file system is writable',
    description: "An intruder can replace the container's programs and store tools of their own.",
    remediation:
      'Set securityContext.readOnlyRootFilesystem to true, and mount volumes where files are written.',
    run: eachContainer(
      ({ securityContext }) =>
        !securityContext?.readOnlyRootFilesystem && 'can write to its root file system',
    ),
  }),
  definePodCheck({
    id: 'KSV017',
    severity: 'HIGH',
    title: 'A container is privileged',
    description: "It has every capability and the node's devices, so it is as good as root on the node.",
    remediation: 'Remove securityContext.privileged.',
    run: eachContainer(({ securityContext }) => securityContext?.privileged && 'is privileged'),
  }),
  definePodCheck({
    id: 'KSV022',
    severity: 'MEDIUM',
    title: 'Capabilities are added',
    description: 'Each added capability opens more of the kernel to the container.',
    remediation: 'Remove securityContext.capabilities.add.',
    run: eachContainer((container) => adds(capabilities(container, 'add'))),
  }),
  definePodCheck({
    id: 'KSV106',
    severity: 'LOW',
    title: 'Capabilities go beyond NET_BIND_SERVICE',
    description: 'The restricted Pod Security Standard allows no other.',
    remediation: 'Drop ALL capabilities, and add back at most NET_BIND_SERVICE.',
    run: eachContainer(
      (container) =>
        keepsDefaults(container) ||
        adds(capabilities(container, 'add').filter((name) => name !== 'NET_BIND_SERVICE')),
    ),
  }),
  definePodCheck({
    id: 'KSV118',
    severity: 'HIGH',
    title: 'The security context is left at its defaults',
    description: "The defaults allow the image's user, often root, and a writable file system.",
    remediation: 'Give the Pod and each container a securityContext.',
    run: (pod) => [
      ...(isEmpty(pod.spec.securityContext) ? ['The Pod has no securityContext'] : []),
      ...eachContainer(
        (container) =>
          isEmpty(container.securityContext) &&
          INHERITED.every((name) => inForce(name, container, pod.spec) === undefined) &&
          'has no securityContext, and inherits none',
      )(pod),
    ],
  }),
  definePodCheck({
    id: 'KSV117',
    severity: 'MEDIUM',
    title: 'A container listens below port 1024',
    description: 'With some runtimes, that takes root or NET_BIND_SERVICE.',
    remediation: 'Listen on a higher port, and give the Service the low one.',
    run: eachContainer(({ ports = [] }) => {
      const low = ports
        .map(({ containerPort }) => containerPort)
        .filter((port) => port < FIRST_UNPRIVILEGED_PORT);
      return low.length > 0 && `has containerPort ${low.join(', ')}`;
    }),
  }),
  definePodCheck({
    id: 'KSV119',
    severity: 'HIGH',
    title: 'NET_RAW is added',
    description: 'With raw sockets, the container can forge packets and pose as its neighbours.',
    remediation: 'Remove it from securityContext.capabilities.add.',
    run: gains('NET_RAW'),
  }),
  definePodCheck({
    id: 'KSV120',
    severity: 'HIGH',
    title: 'SYS_MODULE is added',
    description: "The container can load code into the node's kernel.",
    remediation: 'Remove it from securityContext.capabilities.add.',
    run: gains('SYS_MODULE'),
  }),
];
