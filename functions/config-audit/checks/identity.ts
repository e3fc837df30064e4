import { definePodCheck, type PodCheck } from '../check.ts';
import { eachContainer, forbids, inForce } from './containers.ts';

const HIGHEST_HOST_ID = 10_000;
const TOKEN_PATH = '/var/run/secrets/kubernetes.io/serviceaccount';

function lowId(field: 'runAsUser' | 'runAsGroup'): PodCheck['run'] {
  return eachContainer((container, { spec }) => {
    const id = inForce(field, container, spec);
    return id === undefined ? `has no ${field}` : id <= HIGHEST_HOST_ID && `has ${field} ${id}`;
  });
}

export const IDENTITY_CHECKS = [
  definePodCheck({
    id: 'KSV012',
    severity: 'MEDIUM',
    title: 'A container may run as root',
    description: 'Nothing stops an image whose user is root from starting.',
    remediation: 'Set securityContext.runAsNonRoot to true, on the Pod or on each container.',
    run: eachContainer(
      (container, { spec }) =>
        !inForce('runAsNonRoot', container, spec) && 'does not have runAsNonRoot: true',
    ),
  }),
  definePodCheck({
    id: 'KSV020',
    severity: 'LOW',
    title: 'The user ID is low or unset',
    description: 'A low ID may also be that of a user on the node.',
    remediation: 'Set securityContext.runAsUser above 10000.',
    run: lowId('runAsUser'),
  }),
  definePodCheck({
    id: 'KSV021',
    severity: 'LOW',
    title: 'The group ID is low or unset',
    description: 'A low ID may also be that of a group on the node.',
    remediation: 'Set securityContext.runAsGroup above 10000.',
    run: lowId('runAsGroup'),
  }),
  definePodCheck({
    id: 'KSV029',
    severity: 'LOW',
    title: 'A container is in the root group',
    description: "Group 0 can read and write many of root's files.",
    remediation: 'Keep 0 out of runAsGroup, fsGroup and supplementalGroups.',
    run: eachContainer((container, { spec }) => {
      const { fsGroup, supplementalGroups = [] } = spec.securityContext ?? {};
      const groups = [inForce('runAsGroup', container, spec), fsGroup, ...supplementalGroups];
      return groups.includes(0) && 'is in group 0';
    }),
  }),
  definePodCheck({
    id: 'KSV036',
    severity: 'MEDIUM',
    title: 'The ServiceAccount token is mounted',
    description: "An intruder in the Pod can call the API server with the account's rights.",
    remediation: 'Set automountServiceAccountToken to false, unless the Pod calls the API server.',
    run({ spec, containers }) {
      // Where it is unset, the ServiceAccount decides, and only a Pod's mounts show how.
      const isMounted =
        spec.automountServiceAccountToken ??
        containers.some(({ volumeMounts }) =>
          volumeMounts?.some(({ mountPath }) => mountPath === TOKEN_PATH),
        );
      return isMounted ? ["The Pod gets its ServiceAccount's token"] : [];
    },
  }),
  definePodCheck({
    id: 'KSV105',
    severity: 'LOW',
    title: 'The user is root',
    description: 'A process that breaks out of the container is root on the node.',
    remediation: 'Set securityContext.runAsUser to another ID than 0.',
    run: forbids('runAsUser 0', ({ runAsUser }) => runAsUser === 0),
  }),
];
