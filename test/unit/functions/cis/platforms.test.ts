// The benchmarks and targets are those of kube-bench's cmd/util.go and cfg/config.yaml.
import { expect, test } from 'vitest';
import { jobFor } from '../../../../functions/cis/job.ts';
import { scanOf } from '../../../../functions/cis/scan.ts';
import { readCisSettings } from '../../../../functions/cis/settings.ts';
import { digestOf } from '../../../../functions/reports/index.ts';

const MASTER = { 'node-role.kubernetes.io/control-plane': '' };
const ETCD = { 'node-role.kubernetes.io/etcd': 'true' };
const AKS = { 'kubernetes.azure.com/cluster': 'MC_shop' };
const RKE = { 'rke.cattle.io/internal-ip': '10.0.0.1' };
const ALL = 'master,controlplane,etcd,node';

/** `marks` are both its labels and its annotations. */
function scan(kubeletVersion: string, marks = {}, env = {}) {
  const metadata = { name: 'n', uid: 'u', labels: marks, annotations: marks };
  const node: any = { metadata, status: { nodeInfo: { kubeletVersion, operatingSystem: 'linux' } } };
  return scanOf(node, readCisSettings(env))!;
}

test.for([
  ['v1.31.9-eks-5d4a308', {}, 'benchmark=eks-1.7.0', 'node', '/etc/kubernetes'],
  ['v1.32.0-eks-5d4a308', {}, 'benchmark=eks-1.8.0', 'node', '/etc/kubernetes'],
  ['v1.40.0-eks-5d4a308', {}, 'benchmark=eks-1.8.0', 'node', '/var/lib/kubelet'],
  ['v1.32.0-eks-5d4a308', MASTER, 'version=1.32', ALL, '/var/lib/etcd'],
  ['v1.30.5-gke.1014001', {}, 'benchmark=gke-1.8.0', 'node', '/home/kubernetes'],
  ['v1.33.4-gke.1134000', {}, 'benchmark=gke-1.9.0', 'node', '/home/kubernetes'],
  ['v1.31.2', AKS, 'benchmark=aks-1.7', 'node', '/etc/default'],
  ['v1.33.2', { ...AKS, ...MASTER }, 'benchmark=aks-1.8', 'node', '/etc/default'],
  ['v1.21.1+k3s1', {}, 'benchmark=k3s-cis-1.23', 'node', '/var/lib/rancher'],
  ['v1.33.4+k3s1', MASTER, 'benchmark=k3s-cis-1.9', 'master,controlplane,node', '/var/lib/rancher'],
  ['v1.33.4+rke2r1', { ...MASTER, ...ETCD }, 'benchmark=rke2-cis-1.8', ALL, '/var/lib/rancher'],
  ['v1.33.4+rke2r1', ETCD, 'benchmark=rke2-cis-1.8', 'etcd,node', '/var/lib/rancher'],
  ['v1.30.4', RKE, 'benchmark=rke-cis-1.7', 'node', '/etc/kubernetes'],
  ['v1.32.3', { 'microk8s.io/cluster': 'true' }, 'benchmark=cis-1.24-microk8s', 'node', '/var/snap/microk8s'],
  ['v1.32.1-aliyun.1', {}, 'benchmark=ack-1.0', 'node', '/var/lib/kubelet'],
  ['v1.30.7+vmware.1', { 'bosh.id': 'a' }, 'benchmark=tkgi-1.2.53', 'node', '/var/vcap/jobs'],
  ['v1.30.7+vmware.1', {}, 'version=1.30', 'node', '/var/lib/kubelet'],
  ['v1.34.3', MASTER, 'version=1.34', ALL, '/etc/passwd'],
] as const)('%s with %j gets --%s for %s, and %s', ([version, marks, flag, targets, path]) => {
  const { containers, volumes } = jobFor(scan(version, marks)).spec!.template.spec!;
  expect(containers[0].args).toEqual(['run', `--targets=${targets}`, '--json', `--${flag}`]);
  expect(volumes!.map(({ hostPath }) => hostPath!.path)).toContain(path);
});

test('a named benchmark brings the targets and mounts of its platform', () => {
  const { args, hostPaths } = scan('v1.33.0', MASTER, { LONGSHORE_CIS_BENCHMARK: 'gke-1.6.0' });
  expect(args).toEqual(['run', '--targets=node', '--json', '--benchmark=gke-1.6.0']);
  expect(hostPaths).toContain('/home/kubernetes');
});

test('OpenShift is scanned only with a named benchmark', () => {
  const marks = { 'node.openshift.io/os_id': 'rhcos' };
  expect(scan('v1.31.6', marks)).toBeUndefined();
  expect(scan('v1.31.6', marks, { LONGSHORE_CIS_BENCHMARK: 'cis-1.11' })).toBeDefined();
});

test("the last release's report is outdated, even if settings keep its Job the same", () => {
  const { settings, args, hostPaths, digest } = scan('v1.33.4+k3s1');
  expect(digest).not.toBe(digestOf([settings.image, args, hostPaths.toSorted()]));
});
