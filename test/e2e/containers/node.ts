// A Kubernetes cluster of one node on a host: the control plane, containerd, a kubelet, kube-proxy and CoreDNS.
import { randomBytes } from 'node:crypto';
import { mkdir } from 'node:fs/promises';
import { join } from 'node:path';
import type { Host } from './host.ts';
import { IMAGES } from './images.ts';
import type { Programs } from './programs.ts';

/** The host's, as pods see it. */
export const ADDRESS = '10.244.0.1';
/** containerd pulls from it in plain HTTP, if a test starts it. */
export const REGISTRY = `${ADDRESS}:5000`;
const PODS = '10.244.0.0/24';
const SERVICES = '10.96.0.0/16';
const ETCD = 'http://127.0.0.1:2379';

/** The API server has the bridge's address, and a route to the Services, without which it could call no webhook. */
async function makeNetwork(host: Host): Promise<void> {
  const script = `
    ip link add pods address 02:00:00:00:00:01 type bridge
    ip address add ${ADDRESS}/24 dev pods
    ip link set pods up
    ip route add ${SERVICES} dev pods
    echo 1 > /proc/sys/net/ipv4/ip_forward
    echo 1 > /proc/sys/net/bridge/bridge-nf-call-iptables`;
  await host.run(['sh', '-ec', script]);
  await mkdir(host.path('cni'));
  const ipam = { type: 'host-local', subnet: PODS };
  const plugins = [{ type: 'bridge', bridge: 'pods', isDefaultGateway: true, hairpinMode: true, ipam }];
  await host.write('cni/pods.conflist', { cniVersion: '1.0.0', name: 'pods', plugins });
}

async function startControlPlane(host: Host): Promise<void> {
  const [key, certificate, token] = [
    host.path('tls.key'),
    host.path('tls.crt'),
    randomBytes(16).toString('hex'),
  ];
  const names = `subjectAltName=DNS:kubernetes.default.svc,IP:10.96.0.1,IP:${ADDRESS},IP:127.0.0.1`;
  const request =
    'req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=kubernetes -days 365'.split(' ');
  await host.run(['openssl', ...request, '-addext', names, '-keyout', key, '-out', certificate]);
  host.env.KUBECONFIG = await host.write('kubeconfig', {
    apiVersion: 'v1',
    kind: 'Config',
    clusters: [
      { name: 'it', cluster: { server: 'https://127.0.0.1:6443', 'certificate-authority': certificate } },
    ],
    users: [{ name: 'it', user: { token } }],
    contexts: [{ name: 'it', context: { cluster: 'it', user: 'it' } }],
    'current-context': 'it',
  });
  host.startDaemon(
    'etcd',
    '--data-dir=/run/etcd',
    `--listen-client-urls=${ETCD}`,
    `--advertise-client-urls=${ETCD}`,
  );
  host.startDaemon(
    'kube-apiserver',
    `--etcd-servers=${ETCD}`,
    `--advertise-address=${ADDRESS}`,
    `--service-cluster-ip-range=${SERVICES}`,
    `--tls-cert-file=${certificate}`,
    `--tls-private-key-file=${key}`,
    `--token-auth-file=${await host.write('tokens.csv', `${token},admin,admin,system:masters`)}`,
    '--authorization-mode=RBAC',
    `--service-account-key-file=${certificate}`,
    `--service-account-signing-key-file=${key}`,
    '--service-account-issuer=https://kubernetes.default.svc',
    '--kubelet-preferred-address-types=Hostname',
  );
  await host.waitFor('kubectl', 'get', '--raw=/readyz');
  const common = [`--kubeconfig=${host.env.KUBECONFIG}`, '--leader-elect=false', '--secure-port=0'];
  host.startDaemon('kube-scheduler', ...common);
  host.startDaemon(
    'kube-controller-manager',
    ...common,
    `--root-ca-file=${certificate}`,
    `--service-account-private-key-file=${key}`,
  );
}

async function startRuntime(host: Host, { packages }: Programs, archive: string): Promise<void> {
  const config = `version = 2
    [plugins."io.containerd.grpc.v1.cri"]
      sandbox_image = "${IMAGES.pause}"
      restrict_oom_score_adj = true
      disable_apparmor = true
      registry.mirrors."${REGISTRY}".endpoint = ["http://${REGISTRY}"]
      cni = { bin_dir = "${join(packages, 'usr/lib/cni')}", conf_dir = "${host.path('cni')}" }`;
  host.startDaemon('containerd', `--config=${await host.write('containerd.toml', config)}`);
  await host.waitFor('ctr', 'version');
  await host.run(['ctr', '--namespace=k8s.io', 'images', 'import', archive]);
}

/** Root may lack CAP_SYS_RESOURCE, so no daemon asks for a higher limit or a lower OOM score than it has. */
async function startAgents(host: Host): Promise<void> {
  const kubeconfig = host.env.KUBECONFIG;
  const config = await host.write('kubelet.json', {
    apiVersion: 'kubelet.config.k8s.io/v1beta1',
    kind: 'KubeletConfiguration',
    containerRuntimeEndpoint: 'unix:///run/containerd/containerd.sock',
    address: '127.0.0.1',
    authentication: { anonymous: { enabled: true }, webhook: { enabled: false } },
    authorization: { mode: 'AlwaysAllow' },
    failSwapOn: false,
    oomScoreAdj: 0,
    maxOpenFiles: Number(await host.run(['sh', '-c', 'ulimit -Hn'])),
    clusterDNS: [ADDRESS],
    clusterDomain: 'cluster.local',
    resolvConf: '',
    // The machine's free disk is not the test's concern.
    evictionHard: { 'nodefs.available': '0%', 'imagefs.available': '0%' },
    imageGCHighThresholdPercent: 100,
    volumePluginDir: '/run/volume-plugins',
  });
  host.startDaemon('kubelet', `--config=${config}`, `--kubeconfig=${kubeconfig}`, `--node-ip=${ADDRESS}`);
  host.startDaemon(
    'kube-proxy',
    `--kubeconfig=${kubeconfig}`,
    `--cluster-cidr=${PODS}`,
    '--oom-score-adj=0',
    ...['max-per-core', 'tcp-timeout-established', 'tcp-timeout-close-wait'].map(
      (name) => `--conntrack-${name}=0`,
    ),
  );
  const zone = `.:53 {\nbind ${ADDRESS}\nkubernetes cluster.local {\nkubeconfig ${kubeconfig} it\n}\nerrors\n}`;
  host.startDaemon('coredns', '-conf', await host.write('Corefile', zone));
}

/** Afterwards the host's `kubectl` and `helm` are the cluster's administrator. `archive` has the images that pods may run. */
export async function startNode(host: Host, programs: Programs, archive: string): Promise<void> {
  await makeNetwork(host);
  await Promise.all([startControlPlane(host), startRuntime(host, programs, archive)]);
  await startAgents(host);
  await host.waitFor('kubectl', 'wait', '--for=condition=Ready', '--timeout=5s', 'node/host');
}
