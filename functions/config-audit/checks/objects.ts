// The kinds that are neither workloads nor RBAC.
import {
  ConfigMap,
  Ingress,
  type LabelSelector,
  LimitRange,
  NetworkPolicy,
  ResourceQuota,
  Service,
} from 'longshore';
import { defineCheck } from '../check.ts';

const CREDENTIAL =
  '(?:password|passwd|passphrase|pwd|secret|token|(?:secret|api|access)[_.-]?key|access[_.-]?key[_.-]?id)';
const CREDENTIAL_KEY = new RegExp(`${CREDENTIAL}$`, 'i');
/** A value that starts like `${`, `$(` or `{{` is filled in later. */
const CREDENTIAL_LINE = new RegExp(
  `${CREDENTIAL}["']?[ \\t]*[=:][ \\t]*["']?(?!\\$[{(]|\\{\\{)[^\\s"']`,
  'i',
);

const NGINX = 'nginx.ingress.kubernetes.io/';
/** The annotations that ingress-nginx once copied into its configuration, and what would break out of each there. */
const INJECTIONS = {
  'auth-url': /[\r\n<>"{}|^`\\]/,
  'mirror-target': /[\r\n<>"{}|^`\\]/,
  'mirror-host': /[\r\n<>"{}|^`\\;]/,
  'auth-tls-match-cn': /[\r\n#{};]/,
};

const narrows = ({ matchLabels = {}, matchExpressions = [] }: LabelSelector = {}): boolean =>
  Object.keys(matchLabels).length + matchExpressions.length > 0;

export const OBJECT_CHECKS = [
  defineCheck({
    id: 'KSV038',
    severity: 'MEDIUM',
    kinds: [NetworkPolicy],
    title: 'A NetworkPolicy uses no selector',
    description:
      'It allows traffic for every Pod in its namespace, and names no Pod or namespace as the peer.',
    remediation: 'Narrow podSelector, or select the peers in each rule.',
    run({ spec: { podSelector, ingress = [], egress = [] } = {} as NonNullable<NetworkPolicy['spec']> }) {
      const peers = [...ingress.flatMap(({ from }) => from ?? []), ...egress.flatMap(({ to }) => to ?? [])];
      const selects =
        narrows(podSelector) || peers.some((peer) => peer.podSelector ?? peer.namespaceSelector);
      const deniesAll = ingress.length + egress.length === 0;
      return selects || deniesAll ? [] : ['It selects neither its Pods nor their peers'];
    },
  }),
  defineCheck({
    id: 'KSV039',
    severity: 'LOW',
    kinds: [LimitRange],
    title: 'A LimitRange is incomplete',
    description: 'Containers can go without requests and limits, or ask for any amount.',
    remediation: 'Give one entry min, max, default and defaultRequest.',
    run: ({ spec }) =>
      spec?.limits?.some((limit) => limit.min && limit.max && limit.default && limit.defaultRequest)
        ? []
        : ['No entry has all of min, max, default and defaultRequest'],
  }),
  defineCheck({
    id: 'KSV040',
    severity: 'LOW',
    kinds: [ResourceQuota],
    title: 'A ResourceQuota is incomplete',
    description: 'The namespace can take any amount of CPU or memory.',
    remediation: 'Set requests.cpu, requests.memory, limits.cpu and limits.memory in spec.hard.',
    run: ({ spec }) =>
      ['requests.cpu', 'requests.memory', 'limits.cpu', 'limits.memory']
        // A quota's `cpu` and `memory` stand for the requests.
        .filter((name) => (spec?.hard?.[name] ?? spec?.hard?.[name.replace('requests.', '')]) === undefined)
        .map((name) => `It does not cap ${name}`),
  }),
  defineCheck({
    id: 'KSV108',
    severity: 'HIGH',
    kinds: [Service],
    title: 'A Service has an external IP or name',
    description: "It can capture other Pods' traffic to that address, or lead a proxy to any host.",
    remediation: 'Remove externalIPs and externalName, and use a LoadBalancer or an Ingress.',
    run: ({ spec }) => [
      ...(spec?.externalIPs ?? []).map((address) => `It claims the address ${address}`),
      ...(spec?.externalName ? [`It leads to ${spec.externalName}`] : []),
    ],
  }),
  defineCheck({
    id: 'KSV109',
    severity: 'HIGH',
    kinds: [ConfigMap],
    live: true,
    // This check needs permission to read every ConfigMap, and drops their data from the mirror for every controller.
    optIn: true,
    title: 'A ConfigMap seems to hold a credential',
    description: 'More people may read ConfigMaps than Secrets, and they are seldom encrypted.',
    remediation: 'Move it to a Secret, and replace the credential.',
    run: ({ data = {} }) =>
      Object.entries(data)
        .filter(([key, value]) => CREDENTIAL_LINE.test(value) || (CREDENTIAL_KEY.test(key) && value !== ''))
        .map(([key]) => `See the key "${key}"`),
  }),
  defineCheck({
    id: 'KCV0093',
    severity: 'CRITICAL',
    kinds: [Ingress],
    title: 'An annotation can inject NGINX configuration',
    description: "An unpatched ingress-nginx would run it, with access to the cluster's Secrets.",
    remediation: 'Find out who set it, remove it, and update ingress-nginx.',
    run: ({ metadata: { annotations = {} } }) =>
      Object.entries(INJECTIONS)
        .filter(([name, pattern]) => pattern.test(annotations[NGINX + name]?.trim() ?? ''))
        .map(([name]) => `See the annotation ${NGINX}${name}`),
  }),
];
