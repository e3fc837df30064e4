// What runs, where it comes from, and where it is put.
import { definePodCheck, type PodCheck } from '../check.ts';
import { eachContainer } from './containers.ts';

const CONTROL_PLANE = ['etcd', 'kube-apiserver', 'kube-controller-manager', 'kube-scheduler'];
const TILLER = /\btiller\b/;

const AZURE = /(^|\.)azurecr\.io$/;
const GOOGLE = /(^|\.)(gcr\.io|pkg\.dev)$/;
const AMAZON = /\.ecr\.[a-z\d-]+\.amazonaws\.com(\.cn)?$/;
const PUBLIC = /(^|\.)(docker|ghcr)\.io$/;

function comesFrom(isWrong: (host: string) => boolean): PodCheck['run'] {
  return eachContainer(({ image = '' }) => {
    const first = image.slice(0, Math.max(image.indexOf('/'), 0));
    return isWrong(/[.:]|^localhost$/.test(first) ? first : 'docker.io') && `runs ${image}`;
  });
}

const outside = (...trusted: RegExp[]): PodCheck['run'] =>
  comesFrom((host) => !trusted.some((pattern) => pattern.test(host)));

export const SOFTWARE_CHECKS = [
  definePodCheck({
    id: 'KSV013',
    severity: 'MEDIUM',
    title: 'An image is not pinned',
    description: 'With the tag latest, or none, what runs can change at any restart.',
    remediation: 'Name a version or a digest.',
    run: eachContainer(({ image = '' }) => {
      const [, tag = 'latest'] = image.slice(image.lastIndexOf('/') + 1).split(':');
      return !image.includes('@') && tag === 'latest' && `runs ${image}`;
    }),
  }),
  // The checks of registries are opt-in, since only the operator knows which to trust.
  definePodCheck({
    id: 'KSV032',
    severity: 'MEDIUM',
    optIn: true,
    title: "An image is from outside Azure's registries",
    description: 'This installation trusts only azurecr.io.',
    remediation: 'Copy the image to your registry there.',
    run: outside(AZURE),
  }),
  definePodCheck({
    id: 'KSV033',
    severity: 'MEDIUM',
    optIn: true,
    title: "An image is from outside Google's registries",
    description: 'This installation trusts only gcr.io and pkg.dev.',
    remediation: 'Copy the image to your registry there.',
    run: outside(GOOGLE),
  }),
  definePodCheck({
    id: 'KSV034',
    severity: 'MEDIUM',
    optIn: true,
    title: 'An image is from Docker Hub or ghcr.io',
    description: 'Anyone can publish there.',
    remediation: 'Copy the image to a registry of your own.',
    run: comesFrom((host) => PUBLIC.test(host)),
  }),
  definePodCheck({
    id: 'KSV035',
    severity: 'MEDIUM',
    optIn: true,
    title: "An image is from outside Amazon's registries",
    description: 'This installation trusts only private ECR registries.',
    remediation: 'Copy the image to your registry there.',
    run: outside(AMAZON),
  }),
  definePodCheck({
    id: 'KSV125',
    severity: 'MEDIUM',
    optIn: true,
    title: "An image is from outside the three clouds' registries",
    description: "This installation trusts only Amazon's, Azure's and Google's.",
    remediation: 'Copy the image to your registry at one of them.',
    run: outside(AMAZON, AZURE, GOOGLE),
  }),
  definePodCheck({
    id: 'KSV037',
    severity: 'MEDIUM',
    title: 'A workload is in kube-system',
    description: "It can use the ServiceAccounts of the cluster's own controllers.",
    remediation: 'Move it to a namespace of its own.',
    run({ spec }, { metadata: { namespace, labels = {} } }) {
      const isControlPlane =
        labels.tier === 'control-plane' &&
        CONTROL_PLANE.includes(labels.component ?? '') &&
        spec.priorityClassName === 'system-node-critical';
      return namespace === 'kube-system' && !isControlPlane ? ['It is no part of the control plane'] : [];
    },
  }),
  definePodCheck({
    id: 'KSV102',
    severity: 'CRITICAL',
    title: "Helm 2's Tiller is deployed",
    description: 'By default it installs whatever any Pod asks it to, with its own rights.',
    remediation: 'Move to a later Helm, and remove Tiller.',
    run(pod, { metadata }) {
      const isLabelled = [metadata, pod.metadata].some(
        ({ labels }) => labels?.name === 'tiller' || labels?.app === 'helm',
      );
      return [
        ...(isLabelled || TILLER.test(metadata.name) ? ["It has Tiller's name or labels"] : []),
        ...eachContainer(({ image = '' }) => TILLER.test(image) && `runs ${image}`)(pod),
      ];
    },
  }),
  definePodCheck({
    id: 'KSV110',
    severity: 'LOW',
    title: 'A workload is in the namespace default',
    description: 'It shares its Secrets and policies with whatever was applied without a namespace.',
    remediation: 'Move it to a namespace of its own.',
    run: (_pod, { metadata }) => (metadata.namespace === 'default' ? ['Its namespace is default'] : []),
  }),
];
