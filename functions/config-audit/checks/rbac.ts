import { ClusterRole, ClusterRoleBinding, type Kind, type PolicyRule, Role, RoleBinding } from 'longshore';
import { type Check, type CheckInfo, defineCheck } from '../check.ts';

type AnyRole = Role | ClusterRole;
type Binding = RoleBinding | ClusterRoleBinding;

/** Resources by their API group. */
type Targets = Record<string, string[]>;

interface Grant extends CheckInfo {
  kinds?: Kind<AnyRole>[];
  /** A rule's resource `*` matches only the target `*`, so that it is not reported by every check. */
  targets: Targets;
  verbs: string[];
  only?: (rule: PolicyRule) => boolean;
}

const RBAC = 'rbac.authorization.k8s.io';
const WRITE = ['create', 'update', 'patch', 'delete', 'deletecollection'];
const ACCESS = ['get', 'list', 'watch', ...WRITE];
const SECRETS = { '': ['secrets'] };
const CONFIG_MAPS = { '': ['configmaps'] };
const EVERYTHING = { '*': ['*'] };
const WORKLOADS = {
  '': ['pods', 'replicationcontrollers'],
  apps: ['deployments', 'daemonsets', 'statefulsets', 'replicasets'],
  batch: ['jobs', 'cronjobs'],
};

/** A wildcard before the slash stands for that subresource of every resource. */
const lists = (resources: string[], name: string): boolean =>
  resources.includes(name) || resources.includes(name.replace(/^.*\//, '*/'));

function granted({ apiGroups = [], resources = [] }: PolicyRule, targets: Targets): string[] {
  return Object.entries(targets).flatMap(([group, names]) =>
    group === '*' || apiGroups.includes('*') || apiGroups.includes(group)
      ? names.filter((name) => lists(resources, name))
      : [],
  );
}

function grantCheck({ kinds = [Role, ClusterRole], targets, verbs, only, ...info }: Grant): Check<AnyRole> {
  return defineCheck({
    remediation: 'Narrow the rule to the resources, names and verbs that its subjects need.',
    ...info,
    kinds,
    run: (role) =>
      (role.rules ?? []).flatMap((rule, index) => {
        const allowed = rule.verbs.filter((verb) => verb === '*' || verbs.includes(verb));
        const resources = granted(rule, targets);
        const fails = allowed.length > 0 && resources.length > 0 && (only?.(rule) ?? true);
        return fails ? [`rules[${index}] allows ${allowed.join(', ')} on ${resources.join(', ')}`] : [];
      }),
  });
}

const GRANTS: Grant[] = [
  {
    id: 'KSV041',
    severity: 'CRITICAL',
    kinds: [ClusterRole],
    title: 'A ClusterRole reaches Secrets',
    description: 'Bound cluster-wide, it gives away the credentials in every namespace.',
    targets: SECRETS,
    verbs: ACCESS,
  },
  {
    id: 'KSV042',
    severity: 'MEDIUM',
    title: "A role may delete Pods' logs",
    description: 'Reading is all that a log needs.',
    targets: { '': ['pods/log'] },
    verbs: ['delete', 'deletecollection'],
  },
  {
    id: 'KSV043',
    severity: 'CRITICAL',
    title: 'A role may impersonate any group',
    description: 'That includes system:masters.',
    targets: { '': ['groups'] },
    verbs: ['impersonate'],
    only: ({ resourceNames = [] }) => resourceNames.length === 0 || resourceNames.includes('system:masters'),
  },
  {
    id: 'KSV044',
    severity: 'CRITICAL',
    title: 'A role allows everything',
    description: 'Every verb on every resource of every API group is what cluster-admin has.',
    targets: EVERYTHING,
    verbs: [],
    only: ({ apiGroups = [] }) => apiGroups.includes('*'),
  },
  {
    id: 'KSV045',
    severity: 'CRITICAL',
    title: 'A role allows every verb on a sensitive resource',
    description: 'The verb * includes bind, escalate and impersonate, and those yet to be added.',
    targets: {
      ...WORKLOADS,
      '': [...WORKLOADS[''], 'secrets', 'users', 'groups'],
      [RBAC]: ['roles', 'clusterroles', 'rolebindings', 'clusterrolebindings'],
    },
    verbs: [],
  },
  {
    id: 'KSV046',
    severity: 'CRITICAL',
    kinds: [ClusterRole],
    title: 'A ClusterRole reaches every resource of a group',
    description: 'The resource * includes subresources, and kinds yet to be installed.',
    targets: EVERYTHING,
    verbs: [...ACCESS, 'impersonate'],
  },
  {
    id: 'KSV047',
    severity: 'HIGH',
    title: "A role reaches the nodes' proxy",
    description: "The kubelet's API runs commands in any Pod on its node, past admission control.",
    targets: { '': ['nodes/proxy'] },
    verbs: ['get', 'create'],
  },
  {
    id: 'KSV048',
    severity: 'MEDIUM',
    title: 'A role may change workloads',
    description: "Whoever makes a Pod can use its namespace's Secrets and ServiceAccounts.",
    targets: WORKLOADS,
    verbs: WRITE,
  },
  {
    id: 'KSV049',
    severity: 'MEDIUM',
    title: 'A role may change ConfigMaps',
    description: 'They steer the workloads that read them, and often hold scripts.',
    targets: CONFIG_MAPS,
    verbs: WRITE,
  },
  {
    id: 'KSV050',
    severity: 'CRITICAL',
    title: 'A role may change roles and bindings',
    description: "Its subjects can pass on their rights, and take away others'.",
    targets: { [RBAC]: ['roles', 'rolebindings', 'clusterroles', 'clusterrolebindings'] },
    verbs: WRITE,
  },
  {
    id: 'KSV053',
    severity: 'HIGH',
    title: 'A role may run commands in Pods',
    description: 'A shell in a Pod has all of its credentials.',
    targets: { '': ['pods/exec'] },
    verbs: ['get', ...WRITE],
  },
  {
    id: 'KSV054',
    severity: 'HIGH',
    title: 'A role may attach to Pods',
    description: "Its subjects can type into a container's main process, which may be a shell.",
    targets: { '': ['pods/attach'] },
    verbs: ['get', 'create'],
  },
  {
    id: 'KSV055',
    severity: 'LOW',
    title: 'A role may edit RoleBindings',
    description: 'Its subjects can add others to a binding whose rights they hold.',
    targets: { [RBAC]: ['rolebindings'] },
    verbs: ['update', 'patch'],
  },
  {
    id: 'KSV056',
    severity: 'HIGH',
    title: 'A role may change networking',
    description: 'Its subjects can divert traffic, and expose what was private.',
    targets: {
      '': ['services', 'endpoints'],
      'discovery.k8s.io': ['endpointslices'],
      'networking.k8s.io': ['networkpolicies', 'ingresses'],
    },
    verbs: WRITE,
  },
  {
    id: 'KSV112',
    severity: 'CRITICAL',
    kinds: [Role],
    title: 'A Role reaches every resource of a group',
    description: 'The resource * includes subresources, and kinds yet to be installed.',
    targets: EVERYTHING,
    verbs: [...ACCESS, 'impersonate'],
  },
  {
    id: 'KSV113',
    severity: 'MEDIUM',
    kinds: [Role],
    title: 'A Role reaches Secrets',
    description: "It gives away its namespace's credentials.",
    targets: SECRETS,
    verbs: ACCESS,
  },
  {
    id: 'KSV114',
    severity: 'CRITICAL',
    title: 'A role may change admission webhooks',
    description: 'A webhook sees and alters what anyone writes, Secrets included.',
    targets: {
      'admissionregistration.k8s.io': ['mutatingwebhookconfigurations', 'validatingwebhookconfigurations'],
    },
    verbs: WRITE,
  },
  {
    id: 'KSV115',
    severity: 'CRITICAL',
    title: 'A role may change aws-auth',
    description: 'On EKS, that ConfigMap says who is an administrator.',
    targets: CONFIG_MAPS,
    verbs: WRITE,
    only: ({ resourceNames = [] }) => resourceNames.includes('aws-auth'),
  },
];

const BROAD_ROLES = ['cluster-admin', 'admin', 'edit'];

/** Fails a role that may both create `bindings` and bind a broad one of `roles`, in whichever of its rules. */
function escalates(bindings: string, roles: string[]): Check<AnyRole>['run'] {
  const allows = (rule: PolicyRule, verb: string, names: string[]): boolean =>
    rule.verbs.some((one) => one === verb || one === '*') && granted(rule, { [RBAC]: names }).length > 0;
  const isBroad = ({ resourceNames = [] }: PolicyRule): boolean =>
    resourceNames.length === 0 || resourceNames.some((name) => name === '*' || BROAD_ROLES.includes(name));
  return ({ rules }) => {
    const creating = rules?.findIndex((rule) => allows(rule, 'create', [bindings])) ?? -1;
    const binding = rules?.findIndex((rule) => allows(rule, 'bind', roles) && isBroad(rule)) ?? -1;
    return creating < 0 || binding < 0
      ? []
      : [`rules[${creating}] allows create on ${bindings}, and rules[${binding}] allows bind`];
  };
}

const BINDINGS: Kind<Binding>[] = [RoleBinding, ClusterRoleBinding];

const binds =
  (...names: string[]) =>
  ({ subjects = [] }: Binding): string[] =>
    subjects
      .filter(({ name }) => names.includes(name))
      .map(({ kind, name }) => `It binds the ${kind} ${name}`);

export const RBAC_CHECKS: Check[] = [
  ...GRANTS.map(grantCheck),
  defineCheck({
    id: 'KSV111',
    severity: 'MEDIUM',
    kinds: BINDINGS,
    title: 'A binding grants a broad built-in role',
    description: 'cluster-admin, admin and edit all read Secrets and run Pods.',
    remediation: 'Bind a role with only what the subjects need.',
    run: ({ roleRef: { kind, name } }) =>
      kind === 'ClusterRole' && BROAD_ROLES.includes(name) ? [`It grants ${name}`] : [],
  }),
  defineCheck({
    id: 'KSV122',
    severity: 'CRITICAL',
    kinds: BINDINGS,
    title: 'A binding grants a role to anonymous callers',
    description: 'Anyone who reaches the API server has that role.',
    remediation: 'Remove the subject.',
    run: binds('system:anonymous', 'system:unauthenticated'),
  }),
  defineCheck({
    id: 'KSV123',
    severity: 'CRITICAL',
    kinds: BINDINGS,
    title: 'A binding names system:masters',
    description: 'That group bypasses authorization, so its members keep their rights when a binding goes.',
    remediation: 'Give administrators a group of their own.',
    run: binds('system:masters'),
  }),
  defineCheck({
    id: 'KSV051',
    severity: 'HIGH',
    kinds: [Role, ClusterRole],
    title: 'A role may bind broad roles in a namespace',
    description: 'Its subjects can give themselves rights there that they lack.',
    remediation: 'Keep the verb bind to harmless roles, with resourceNames.',
    run: escalates('rolebindings', ['roles', 'clusterroles']),
  }),
  defineCheck({
    id: 'KSV052',
    severity: 'HIGH',
    kinds: [Role, ClusterRole],
    title: 'A role may bind broad roles cluster-wide',
    description: 'Its subjects can make themselves administrators.',
    remediation: 'Keep the verb bind to harmless roles, with resourceNames.',
    run: escalates('clusterrolebindings', ['clusterroles']),
  }),
  defineCheck({
    id: 'KSV01011',
    severity: 'CRITICAL',
    kinds: BINDINGS,
    // It is meant for GKE, and a check cannot tell where it runs.
    optIn: true,
    title: 'A binding grants a role to all who can log in',
    description: 'On GKE, that is anyone with a Google account.',
    remediation: 'Bind a group of your own.',
    run: binds('system:authenticated'),
  }),
];
