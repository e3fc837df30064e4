// Makes the objects that run an agent in a member, beside its account: its Secret, its own few rights, two pods, and
// the Service at which the member's API server calls its webhooks.
import type { KubeObject } from '../../infra/kube/types.ts';
import { hexDigest } from '../../infra/primitives/digest.ts';
import type { Invitation } from '../../infra/tunnel/agent-secret.ts';
import type { OwnName } from '../../infra/tunnel/forwarder.ts';
import {
  ClusterRole,
  ClusterRoleBinding,
  Deployment,
  Role,
  RoleBinding,
  Secret,
  Service,
} from '../sdk/builtin.ts';

const PROBE_PORT = 8080;
/** The kubelet's, which managed control planes may reach on any node or pod without a change to their firewall. */
export const AGENT_WEBHOOK_PORT = 10_250;

/** `account` is the ServiceAccount, and names all of these objects too. */
export function agentObjects(account: OwnName, image: string, invitation: Invitation): KubeObject[] {
  const { namespace, name } = account;
  const metadata = { namespace, name };
  const subjects = [{ kind: 'ServiceAccount', name, namespace }];
  const identifying = `${namespace}:${name}:identify`;
  const labels = { 'app.kubernetes.io/name': 'longshore-agent', 'app.kubernetes.io/instance': name };
  const data = Object.entries<string | undefined>({ ...invitation }).flatMap(([key, text]) =>
    text === undefined ? [] : [[key, Buffer.from(text).toString('base64')] as const],
  );
  const container = {
    name: 'agent',
    image,
    args: [
      'agent',
      `--namespace=${namespace}`,
      `--secret=${name}`,
      `--listen=:${PROBE_PORT}`,
      `--webhook-listen=:${AGENT_WEBHOOK_PORT}`,
    ],
    livenessProbe: {
      httpGet: { path: '/healthz', port: PROBE_PORT },
      timeoutSeconds: 5,
      failureThreshold: 6,
    },
    readinessProbe: { httpGet: { path: '/readyz', port: PROBE_PORT }, timeoutSeconds: 3, periodSeconds: 5 },
    resources: { requests: { cpu: '20m', memory: '80Mi' }, limits: { memory: '256Mi' } },
    securityContext: {
      allowPrivilegeEscalation: false,
      readOnlyRootFilesystem: true,
      capabilities: { drop: ['ALL'] },
    },
  };
  const spread = {
    maxSkew: 1,
    topologyKey: 'kubernetes.io/hostname',
    whenUnsatisfiable: 'ScheduleAnyway',
    labelSelector: { matchLabels: labels },
  };
  return [
    Secret.of({ metadata, data: Object.fromEntries(data) }),
    Role.of({
      metadata,
      rules: [{ apiGroups: [''], resources: ['secrets'], resourceNames: [name], verbs: ['get', 'patch'] }],
    }),
    RoleBinding.of({
      metadata,
      roleRef: { apiGroup: Role.group, kind: Role.kind, name },
      subjects,
    }),
    // Even a confined account gets this, since nothing else shows that two agents are in one cluster.
    ClusterRole.of({
      metadata: { name: identifying },
      rules: [{ apiGroups: [''], resources: ['namespaces'], resourceNames: ['kube-system'], verbs: ['get'] }],
    }),
    ClusterRoleBinding.of({
      metadata: { name: identifying },
      roleRef: { apiGroup: Role.group, kind: ClusterRole.kind, name: identifying },
      subjects,
    }),
    Service.of({
      metadata,
      spec: { selector: labels, ports: [{ name: 'webhooks', port: AGENT_WEBHOOK_PORT }] },
    }),
    Deployment.of({
      metadata,
      spec: {
        replicas: 2,
        strategy: { rollingUpdate: { maxUnavailable: 0, maxSurge: 1 } },
        selector: { matchLabels: labels },
        template: {
          // A new manifest replaces the pods, which would otherwise sit out their backoff.
          metadata: {
            labels,
            annotations: { 'longshore.dev/invitation': hexDigest(invitation).slice(0, 12) },
          },
          spec: {
            serviceAccountName: name,
            enableServiceLinks: false,
            // The image names its user by number, and OpenShift refuses a pod that chooses one.
            securityContext: { runAsNonRoot: true, seccompProfile: { type: 'RuntimeDefault' } },
            topologySpreadConstraints: [spread],
            containers: [container],
          },
        },
      },
    }),
  ];
}
