// Which benchmark, targets and mounts suit a node. kube-bench would ask the API server for the platform, but it gets no
// credentials, so they are decided here, from the Node. The facts are those of the release in `IMAGE`: its cmd/util.go,
// cfg/ and job-*.yaml.
import type { Node } from 'longshore';

export const IMAGE = 'docker.io/aquasec/kube-bench:v0.15.6';

export interface Platform {
  /** A word in the names of its benchmarks. */
  name: string;
  runs(node: Node): boolean;
  /** Each benchmark under the first minor version of Kubernetes that it is for. With none, kube-bench chooses. */
  benchmarks: Record<number, string>;
  hostPaths: string[];
  /**
   * Where its control plane is. `hidden`: on no node. `stacked`: with etcd on the same nodes, if on any. `split`: etcd's
   * nodes have a role of their own.
   */
  controlPlane: 'hidden' | 'stacked' | 'split';
}

const hasLabel = ({ metadata }: Node, name: string): boolean => metadata.labels?.[name] !== undefined;
const hasRole = (node: Node, role: string): boolean => hasLabel(node, `node-role.kubernetes.io/${role}`);
const isControlPlane = (node: Node): boolean =>
  ['control-plane', 'controlplane', 'master'].some((role) => hasRole(node, role)) ||
  hasLabel(node, 'node.kubernetes.io/microk8s-controlplane');

const versionOf = ({ status }: Node): string => status?.nodeInfo?.kubeletVersion ?? '';
/** As in `v1.33.4-gke.1134000` or `v1.33.4+k3s1`. */
const hasSuffix = (node: Node, suffix: string): boolean =>
  /^v?[\d.]+[-+](.*)/.exec(versionOf(node))?.[1]?.startsWith(suffix) ?? false;

const KUBELET_PATHS = ['/etc/kubernetes', '/etc/systemd', '/var/lib/kubelet'];
const CNI_PATHS = ['/etc/cni/net.d', '/var/lib/cni'];
/** Without the host's names, a directory of the user `etcd` seems to have the wrong owner. */
const ACCOUNT_PATHS = ['/etc/group', '/etc/passwd'];

const UPSTREAM: Platform = {
  name: 'cis',
  runs: () => true,
  benchmarks: {},
  // kube-bench's own Job also mounts `/srv/kubernetes` and `/opt/cni/bin`, which an immutable host cannot create.
  hostPaths: [
    ...KUBELET_PATHS,
    ...CNI_PATHS,
    '/lib/systemd',
    '/usr/bin',
    '/var/lib/etcd',
    '/var/lib/kube-controller-manager',
    '/var/lib/kube-scheduler',
  ],
  controlPlane: 'stacked',
};

/** The first that matches wins, so a distribution comes before a cloud that it may run in. */
const PLATFORMS: Platform[] = [
  {
    name: 'k3s',
    runs: (node) => hasSuffix(node, 'k3s'),
    benchmarks: {
      22: 'k3s-cis-1.23',
      24: 'k3s-cis-1.24',
      25: 'k3s-cis-1.7',
      26: 'k3s-cis-1.8',
      27: 'k3s-cis-1.9',
    },
    hostPaths: ['/var/lib/cni', '/var/lib/rancher'],
    controlPlane: 'split',
  },
  {
    name: 'rke2',
    runs: (node) => hasSuffix(node, 'rke2'),
    benchmarks: { 23: 'rke2-cis-1.23', 24: 'rke2-cis-1.24', 25: 'rke2-cis-1.7', 26: 'rke2-cis-1.8' },
    hostPaths: [...CNI_PATHS, '/var/lib/rancher'],
    controlPlane: 'split',
  },
  {
    name: 'rke',
    runs: ({ metadata }) =>
      ['external-ip', 'internal-ip'].some((name) => metadata.annotations?.[`rke.cattle.io/${name}`]),
    benchmarks: { 23: 'rke-cis-1.23', 24: 'rke-cis-1.24', 25: 'rke-cis-1.7' },
    hostPaths: [...KUBELET_PATHS, ...CNI_PATHS, '/var/lib/etcd'],
    controlPlane: 'split',
  },
  {
    name: 'microk8s',
    runs: (node) => hasLabel(node, 'microk8s.io/cluster'),
    benchmarks: { 24: 'cis-1.24-microk8s' },
    hostPaths: ['/etc/systemd', '/var/snap/microk8s'],
    controlPlane: 'split',
  },
  {
    name: 'eks',
    // EKS Anywhere has the same suffix, and a control plane that kubeadm made.
    runs: (node) => hasSuffix(node, 'eks') && !isControlPlane(node),
    benchmarks: { 15: 'eks-1.0.1', 20: 'eks-1.5.0', 29: 'eks-1.7.0', 32: 'eks-1.8.0' },
    hostPaths: KUBELET_PATHS,
    controlPlane: 'hidden',
  },
  {
    name: 'gke',
    runs: (node) => hasSuffix(node, 'gke') && !isControlPlane(node),
    benchmarks: { 15: 'gke-1.0', 20: 'gke-1.2.0', 28: 'gke-1.6.0', 30: 'gke-1.8.0', 31: 'gke-1.9.0' },
    hostPaths: [...KUBELET_PATHS, '/home/kubernetes'],
    controlPlane: 'hidden',
  },
  {
    name: 'aks',
    // kube-bench also goes by a provider ID of `azure://`, which any cluster on Azure's machines has.
    runs: (node) => hasLabel(node, 'kubernetes.azure.com/cluster'),
    benchmarks: { 19: 'aks-1.0', 25: 'aks-1.7', 32: 'aks-1.8' },
    hostPaths: [...KUBELET_PATHS, '/etc/default'],
    controlPlane: 'hidden',
  },
  {
    name: 'ack',
    runs: (node) => hasSuffix(node, 'aliyun'),
    benchmarks: { 0: 'ack-1.0' },
    hostPaths: [...KUBELET_PATHS, ...CNI_PATHS, '/usr/lib/systemd', '/var/lib/etcd'],
    controlPlane: 'stacked',
  },
  {
    name: 'tkgi',
    // VMware's other distributions have the same suffix, and none of BOSH's paths.
    runs: (node) => hasSuffix(node, 'vmware') && hasLabel(node, 'bosh.id'),
    benchmarks: { 0: 'tkgi-1.2.53' },
    // The first holds links into the second.
    hostPaths: ['/var/vcap/jobs', '/var/vcap/data/jobs', '/etc/kubernetes'],
    controlPlane: 'hidden',
  },
];

/** Its own benchmarks check everything through `oc`, and the upstream one looks for files that it does not have. */
export const isOpenShift = (node: Node): boolean => hasLabel(node, 'node.openshift.io/os_id');

/** A benchmark that the operator names decides the platform, if it belongs to one. */
export function platformOf(node: Node, benchmark: string | undefined): Platform {
  return (
    PLATFORMS.find(({ name }) => benchmark?.split('-').includes(name)) ??
    PLATFORMS.find((platform) => platform.runs(node)) ??
    UPSTREAM
  );
}

/**
 * The flag that selects the benchmark. A version that is newer than all of them gets the newest. Given no version,
 * kube-bench would assume a very old one.
 */
export function benchmarkFlags({ benchmarks }: Platform, node: Node): string[] {
  const [, version, minor] = /^v?(\d+\.(\d+))/.exec(versionOf(node)) ?? [];
  const known = Object.entries(benchmarks);
  const [, benchmark] = known.findLast(([since]) => Number(since) <= Number(minor)) ?? known[0] ?? [];
  return benchmark ? [`--benchmark=${benchmark}`] : version ? [`--version=${version}`] : [];
}

/** Never `policies` or `managedservices`, which are about the cluster and need credentials. */
export function targetsOf({ controlPlane }: Platform, node: Node): string[] {
  if (controlPlane === 'hidden') return ['node'];
  const hasEtcd = hasRole(node, 'etcd') || (controlPlane === 'stacked' && isControlPlane(node));
  return [...(isControlPlane(node) ? ['master', 'controlplane'] : []), ...(hasEtcd ? ['etcd'] : []), 'node'];
}

export function hostPathsOf({ hostPaths }: Platform, targets: string[]): string[] {
  return targets.includes('master') ? [...hostPaths, ...ACCOUNT_PATHS] : hostPaths;
}
