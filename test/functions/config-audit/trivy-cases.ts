// Manifests for the comparison with Trivy. A KSV check is named by its number.
import { hardenedContainer, hardenedPod, workload, WORKLOAD_VERSIONS } from '../../support/workloads.ts';

export interface Case {
  name: string;
  object: any;
  /** Checks that fail in both. Others may too. */
  both?: string;
  /** The deliberate differences: checks that fail in one alone. */
  ours?: string;
  trivys?: string;
}
type Verdict = Omit<Case, 'name' | 'object'>;

const KINDS = Object.keys(WORKLOAD_VERSIONS);
const TOKEN_MOUNT = { name: 'token', mountPath: '/var/run/secrets/kubernetes.io/serviceaccount' };
let turn = 0;
const nextKind = () => KINDS[turn++ % KINDS.length]!;

function pod(name: string, fields: object, verdict: Verdict, kind = nextKind(), annotations?: object): Case {
  return {
    name: `${kind}: ${name}`,
    object: workload(kind, 'shop/web', hardenedPod(fields), annotations),
    ...verdict,
  };
}

const container = ({ securityContext, ...fields }: any, name = 'app') => {
  const base = hardenedContainer(name);
  return { ...base, ...fields, securityContext: { ...base.securityContext, ...securityContext } };
};
const running = (fields: object) => ({ containers: [container(fields)] });
const secured = (securityContext: object) => running({ securityContext });
const inPod = (fields: object) => ({ securityContext: { ...hardenedPod().securityContext, ...fields } });
const volume = (source: object) => ({ volumes: [{ name: 'data', ...source }] });
const adding = (...add: string[]) => ({ capabilities: { drop: ['ALL'], add } });

const CONTAINER_FAULTS: [string, object, string][] = [
  ['escalation', { securityContext: { allowPrivilegeEscalation: true, privileged: true } }, '001 017'],
  [
    'nothing dropped',
    { securityContext: { capabilities: {}, readOnlyRootFilesystem: false } },
    '003 004 014 106',
  ],
  ['one dropped', { securityContext: { capabilities: { drop: ['NET_RAW'] } } }, '003 106'],
  ['NET_RAW, root', { securityContext: { ...adding('NET_RAW'), runAsUser: 0 } }, '105 119'],
  [
    'SYS_MODULE, a host process',
    { securityContext: { ...adding('SYS_MODULE'), windowsOptions: { hostProcess: true } } },
    '103 120',
  ],
  ['SYS_ADMIN', { securityContext: adding('SYS_ADMIN') }, '005 022 106'],
  [
    'NET_BIND_SERVICE and a host port',
    { securityContext: adding('NET_BIND_SERVICE'), ports: [{ containerPort: 80, hostPort: 80 }] },
    '022 024 117',
  ],
  [
    'CPU limit and memory request',
    { resources: { limits: { cpu: '1' }, requests: { memory: '1Gi' } } },
    '015 018',
  ],
  [
    'memory limit and CPU request',
    { resources: { limits: { memory: '1Gi' }, requests: { cpu: '1' } } },
    '011 016',
  ],
  [
    'low user, latest',
    { image: 'registry.example.com/web:latest', securityContext: { runAsUser: 10_000 } },
    '013 020',
  ],
  [
    'low group, a port and no tag',
    { image: 'registry.example.com:5000/web', securityContext: { runAsGroup: 10_000 } },
    '013 021',
  ],
  [
    'unconfined',
    { securityContext: { seccompProfile: { type: 'Unconfined' }, procMount: 'Unmasked' } },
    '027 030 104',
  ],
  [
    'SELinux type, Tiller',
    { image: 'ghcr.io/helm/tiller:v2.17.0', securityContext: { seLinuxOptions: { type: 'spc_t' } } },
    '025 102',
  ],
];

const WORKLOADS: Case[] = [
  ...KINDS.map((kind) => pod('hardened', { initContainers: [hardenedContainer('init')] }, {}, kind)),
  ...KINDS.map((kind) => ({
    name: `${kind}: all defaults`,
    object: workload(kind, 'kube-system/web', { containers: [{ name: 'app', image: 'web' }] }),
    both: '001 003 004 011 012 013 014 015 016 018 020 021 030 032 033 034 035 037 104 106 118',
    ours: '125',
  })),
  ...CONTAINER_FAULTS.flatMap(([name, fields, both]) => [
    pod(name, running(fields), { both }),
    pod(`${name}, in an init container`, { initContainers: [container(fields, 'init')] }, { both }),
  ]),
  pod(
    'host IPC and aliases',
    { hostIPC: true, hostAliases: [{ ip: '192.0.2.1', hostnames: ['a'] }] },
    { both: '007 008' },
  ),
  pod(
    'host network and NFS',
    { hostNetwork: true, ...volume({ nfs: { server: 'a', path: '/' } }) },
    { both: '009 028' },
  ),
  pod(
    'host PID and a path',
    { hostPID: true, ...volume({ hostPath: { path: '/data' } }) },
    { both: '010 023' },
  ),
  pod("Docker's socket", volume({ hostPath: { path: '/var/run/docker.sock' } }), { both: '006 023' }),
  pod("the node's root", volume({ hostPath: { path: '/' } }), { both: '023 121' }),
  pod('port 1023', running({ ports: [{ containerPort: 1023 }] }), { both: '117' }),
  pod(
    'ECR, port 1024',
    running({ image: '1.dkr.ecr.eu-west-1.amazonaws.com/web:1', ports: [{ containerPort: 1024 }] }),
    {},
  ),
  { name: 'Job: in default', object: workload('Job', 'default/web', hardenedPod()), both: '110' },
  pod('root by default', inPod({ runAsNonRoot: false, runAsUser: 0, runAsGroup: 0 }), {
    both: '012 020 021 029 105',
  }),
  pod('root fsGroup, unconfined by default', inPod({ fsGroup: 0, seccompProfile: { type: 'Unconfined' } }), {
    both: '029 030 104',
  }),
  pod(
    'root among the groups, SELinux role',
    inPod({ supplementalGroups: [5, 0], seLinuxOptions: { role: 'r' } }),
    { both: '025 029' },
  ),
  pod('unsafe sysctl', inPod({ sysctls: [{ name: 'kernel.msgmax', value: '1' }] }), { both: '026' }),
  pod('AppArmor annotation', {}, { both: '002' }, nextKind(), {
    'container.apparmor.security.beta.kubernetes.io/app': 'unconfined',
  }),
  pod('token asked for', { automountServiceAccountToken: true }, { both: '036' }, 'Pod'),
  pod(
    'token mounted',
    { automountServiceAccountToken: undefined, ...running({ volumeMounts: [TOKEN_MOUNT] }) },
    { both: '036' },
  ),
  pod(
    'settings on the container alone',
    { securityContext: undefined, ...secured(hardenedPod().securityContext) },
    { both: '118' },
  ),
  pod(
    "a container's settings mend the Pod's",
    {
      securityContext: { runAsUser: 1, seccompProfile: { type: 'Unconfined' } },
      ...secured(hardenedPod().securityContext),
    },
    {},
  ),
  pod(
    'harmless settings',
    {
      ...inPod({
        sysctls: [{ name: 'net.ipv4.tcp_rmem', value: '1' }],
        seLinuxOptions: { type: 'container_t' },
        seccompProfile: { type: 'Localhost', localhostProfile: 'a' },
      }),
      ...volume({ emptyDir: {} }),
      ...running({ image: `shop.azurecr.io/web@sha256:${'a'.repeat(64)}`, ports: [{ containerPort: 8080 }] }),
      hostNetwork: false,
    },
    {},
  ),
  pod("Google's registry", running({ image: 'eu.gcr.io/shop/web:1' }), { both: '032' }),
  {
    name: 'Pod: the control plane',
    object: {
      ...workload('Pod', '/', hardenedPod({ priorityClassName: 'system-node-critical' })),
      metadata: {
        namespace: 'kube-system',
        name: 'etcd-a',
        labels: { tier: 'control-plane', component: 'etcd' },
      },
    },
  },
];

const WORKLOAD_DIFFERENCES: Case[] = [
  pod(
    'an ephemeral container',
    {
      ephemeralContainers: [
        container({ resources: undefined, securityContext: { privileged: true } }, 'debug'),
      ],
    },
    { ours: '017' },
    'Pod',
  ),
  pod('the AppArmor field', inPod({ appArmorProfile: { type: 'Unconfined' } }), { ours: '002' }),
  pod("an AppArmor profile of one's own", {}, { trivys: '002' }, nextKind(), {
    'container.apparmor.security.beta.kubernetes.io/app': 'localhost/web',
  }),
  pod('every capability added', secured(adding('ALL')), { both: '022 106', ours: '005 119 120' }),
  pod("another path to Docker's socket", volume({ hostPath: { path: '/run/docker.sock' } }), {
    both: '023',
    ours: '006',
  }),
  pod(
    "the Pod's resources",
    { resources: hardenedContainer().resources, ...running({ resources: undefined }) },
    { trivys: '011 015 016 018' },
  ),
  pod("a container that undoes the Pod's settings", secured({ runAsNonRoot: false, runAsGroup: 0 }), {
    both: '021',
    ours: '012 029',
  }),
  pod('allowed values', secured({ procMount: 'Default', seLinuxOptions: { type: 'container_engine_t' } }), {
    trivys: '025 027',
  }),
  pod('a trailing slash', volume({ hostPath: { path: '/etc/' } }), { ours: '121' }),
  pod('a short name with a dot', running({ image: 'web:1.0' }), { ours: '034 125' }),
  pod(
    "a template's host process",
    inPod({ windowsOptions: { hostProcess: true } }),
    { both: '103' },
    'DaemonSet',
  ),
  pod('CephFS', volume({ cephfs: { monitors: ['a'] } }), { ours: '028' }),
  pod('seccomp annotations', inPod({ seccompProfile: undefined }), { ours: '030 104' }, nextKind(), {
    'seccomp.security.alpha.kubernetes.io/pod': 'runtime/default',
    'container.seccomp.security.alpha.kubernetes.io/app': 'runtime/default',
  }),
  pod('a look-alike registry', running({ image: 'notazurecr.io/distiller:1' }), {
    ours: '032 125',
    trivys: '102',
  }),
  pod('Artifact Registry', running({ image: 'europe-docker.pkg.dev/shop/web:1' }), { trivys: '033 125' }),
  pod("a template's token", { automountServiceAccountToken: true }, { ours: '036' }, 'ReplicaSet'),
];

function plain(name: string, apiVersion: string, kind: string, fields: object, verdict: Verdict = {}): Case {
  const metadata = { name: 'sample', ...(!kind.startsWith('Cluster') && { namespace: 'shop' }) };
  return { name: `${kind}: ${name}`, object: { apiVersion, kind, metadata, ...fields }, ...verdict };
}

const amounts = { cpu: '1' };
const limits = { 'limits.cpu': '1', 'limits.memory': '1Gi' };
const anywhere = [{ from: [{ ipBlock: { cidr: '0.0.0.0/0' } }] }];
const policy = (name: string, spec: object, verdict?: Verdict) =>
  plain(name, 'networking.k8s.io/v1', 'NetworkPolicy', { spec }, verdict);

function ingress(ingressClassName: string, name: string, value: string, verdict?: Verdict): Case {
  const metadata = {
    name: 'web',
    namespace: 'shop',
    annotations: { [`nginx.ingress.kubernetes.io/${name}`]: value },
  };
  const fields = { metadata, spec: { ingressClassName } };
  return plain(
    `${ingressClassName}, ${name}: ${JSON.stringify(value)}`,
    'networking.k8s.io/v1',
    'Ingress',
    fields,
    verdict,
  );
}

const OBJECTS: Case[] = [
  ingress('nginx', 'auth-url', 'https://example.com/auth?from=$host'),
  ingress('nginx', 'auth-url', 'https://example.com/\n}', { both: 'KCV0093' }),
  ingress('inner', 'auth-tls-match-cn', 'CN=a;', { ours: 'KCV0093' }),
  ingress('nginx', 'auth-tls-match-cn', 'CN=(a|b)', { trivys: 'KCV0093' }),
  policy('selects', { podSelector: { matchLabels: { app: 'web' } }, ingress: anywhere }),
  policy('denies all', { podSelector: {}, policyTypes: ['Ingress'] }),
  policy('no selector', { ingress: anywhere }, { both: '038' }),
  policy('an empty selector', { podSelector: {}, ingress: anywhere }, { ours: '038' }),
  plain('complete', 'v1', 'LimitRange', {
    spec: {
      limits: [{ type: 'Container', min: amounts, max: amounts, default: amounts, defaultRequest: amounts }],
    },
  }),
  plain(
    'only max',
    'v1',
    'LimitRange',
    { spec: { limits: [{ type: 'Pod', max: amounts }] } },
    { both: '039' },
  ),
  plain('complete', 'v1', 'ResourceQuota', {
    spec: { hard: { ...limits, 'requests.cpu': '1', 'requests.memory': '1Gi' } },
  }),
  plain('only limits', 'v1', 'ResourceQuota', { spec: { hard: limits } }, { both: '040' }),
  plain(
    'short names',
    'v1',
    'ResourceQuota',
    { spec: { hard: { ...limits, cpu: '1', memory: '1Gi' } } },
    { trivys: '040' },
  ),
  plain('internal', 'v1', 'Service', { spec: { ports: [{ port: 80 }] } }),
  plain('external IP', 'v1', 'Service', { spec: { externalIPs: ['192.0.2.1'] } }, { both: '108' }),
  plain('external name', 'v1', 'Service', { spec: { externalName: 'example.com' } }, { both: '108' }),
  plain(
    'in kube-system',
    'v1',
    'Service',
    { metadata: { name: 'dns', namespace: 'kube-system' }, spec: { ports: [{ port: 53 }] } },
    { trivys: '037' },
  ),
  plain('a placeholder', 'v1', 'ConfigMap', { data: { 'app.ini': 'password=${PASSWORD}' } }),
  plain('a key', 'v1', 'ConfigMap', { data: { DB_PASSWORD: 'a' } }, { both: '109' }),
  plain('a line', 'v1', 'ConfigMap', { data: { 'app.ini': 'size=1\r\npassword=a\r\n' } }, { both: '109' }),
  plain('a word within a key', 'v1', 'ConfigMap', { data: { 'ssl-passthrough': 'true' } }, { trivys: '109' }),
  plain('JSON', 'v1', 'ConfigMap', { data: { 'app.json': '{"apiKey": "a"}' } }, { ours: '109' }),
];

const RBAC = 'rbac.authorization.k8s.io';
const rule = (group: string, resource: string, ...verbs: string[]) => ({
  apiGroups: [group],
  resources: [resource],
  verbs,
});
const role = (kind: string, name: string, rules: object[], verdict?: Verdict) =>
  plain(name, `${RBAC}/v1`, kind, { rules }, verdict);
const binding = (kind: string, granted: string, groups: string[], verdict?: Verdict) => {
  const [roleKind, name] = granted.split('/');
  const subjects = groups.map((group) => ({ kind: 'Group', name: group }));
  return plain(
    `${granted} for ${groups}`,
    `${RBAC}/v1`,
    kind,
    { roleRef: { kind: roleKind, name }, subjects },
    verdict,
  );
};
const READING = [
  rule('', 'pods', 'get', 'list'),
  rule('', 'pods/log', 'get'),
  rule('', 'configmaps', 'get'),
  rule(RBAC, 'roles', 'get'),
];
const OUTSIDERS = ['system:unauthenticated', 'system:masters'];

const ROLES: Case[] = [
  role('Role', 'reading', READING),
  role('ClusterRole', 'reading', READING),
  role('ClusterRole', 'everything', [rule('*', '*', '*')], { both: '044 046' }),
  role('Role', 'all of a group', [rule('apps', '*', 'get')], { both: '112' }),
  role(
    'Role',
    'Secrets, logs, exec',
    [rule('', 'secrets', 'get'), rule('', 'pods/log', 'delete'), rule('', 'pods/exec', 'create')],
    { both: '042 053 113' },
  ),
  role(
    'ClusterRole',
    'Secrets, proxy, groups',
    [rule('', 'secrets', 'watch'), rule('', 'nodes/proxy', 'get'), rule('*', 'groups', 'impersonate')],
    { both: '041 043 047' },
  ),
  role('Role', 'every verb, networking', [rule('apps', 'deployments', '*'), rule('', 'services', 'patch')], {
    both: '045 048 056',
  }),
  role(
    'ClusterRole',
    'bindings, webhooks',
    [
      rule(RBAC, 'rolebindings', 'create'),
      rule('admissionregistration.k8s.io', 'mutatingwebhookconfigurations', 'update'),
    ],
    { both: '050 114' },
  ),
  role('Role', 'aws-auth', [{ ...rule('', 'configmaps', 'update'), resourceNames: ['aws-auth'] }], {
    both: '049 115',
  }),
  role('Role', "another group's resource", [rule('serving.knative.dev', 'services', 'create')], {
    trivys: '056',
  }),
  role(
    'ClusterRole',
    'other ways to the same rights',
    [
      rule('', 'groups', 'impersonate'),
      rule('apps', '*', 'patch'),
      rule('', 'nodes/proxy', '*'),
      rule(RBAC, 'clusterrolebindings', 'patch'),
      rule('', 'pods/exec', 'get'),
    ],
    { ours: '043 046 047 050 053' },
  ),
  role(
    'ClusterRole',
    'subresources of every resource',
    [rule('', '*/log', 'delete'), rule('', '*/proxy', 'get'), rule('', '*/exec', 'create')],
    { ours: '042 047 053' },
  ),
  role('Role', 'watching everything', [rule('', '*', 'watch')], { ours: '112' }),
  role(
    'ClusterRole',
    'binding by the name *',
    [
      rule(RBAC, 'rolebindings', 'create'),
      rule(RBAC, 'clusterrolebindings', 'create'),
      { ...rule(RBAC, 'clusterroles', 'bind'), resourceNames: ['*'] },
    ],
    { both: '051 052' },
  ),
  role('Role', 'binding view', [
    rule(RBAC, 'rolebindings', 'create'),
    { ...rule(RBAC, 'clusterroles', 'bind'), resourceNames: ['view'] },
  ]),
  role(
    'ClusterRole',
    'binding any role',
    [
      rule(RBAC, 'clusterroles', 'bind'),
      rule(RBAC, 'rolebindings', 'create'),
      rule(RBAC, 'clusterrolebindings', 'create'),
    ],
    { ours: '051 052' },
  ),
  role(
    'Role',
    'attaching and editing, in any group',
    [rule('*', 'pods/attach', 'create'), rule('*', 'pods', 'get'), rule('*', 'rolebindings', 'get', 'patch')],
    { both: '054 055', ours: '050' },
  ),
  role(
    'Role',
    'attaching and editing',
    [rule('', 'pods/attach', 'create'), rule(RBAC, 'rolebindings', 'update')],
    { ours: '054 055' },
  ),
  binding('RoleBinding', 'ClusterRole/view', ['system:authenticated'], { both: '01011' }),
  binding('RoleBinding', 'ClusterRole/view', ['web']),
  binding('RoleBinding', 'ClusterRole/edit', OUTSIDERS, { both: '111 122 123' }),
  binding('ClusterRoleBinding', 'ClusterRole/cluster-admin', OUTSIDERS, { both: '111', ours: '122 123' }),
  binding('RoleBinding', 'Role/admin', ['web'], { trivys: '111' }),
];

export const CASES = [...WORKLOADS, ...WORKLOAD_DIFFERENCES, ...OBJECTS, ...ROLES];
