// Makes the roles that allow what the controllers need, and what Longshore itself needs for webhooks, CRDs and a hub.
import type { KubeObject } from '../../infra/kube/types.ts';
import { DeployedFunction } from '../model/deployed.ts';
import {
  ClusterRole,
  ClusterRoleBinding,
  ConfigMap,
  CustomResourceDefinition,
  EndpointSlice,
  Node,
  Role,
  RoleBinding,
  Secret,
  Service,
  ServiceAccount,
} from '../sdk/builtin.ts';
import type { Controller } from '../sdk/controller.ts';
import type { Kind } from '../sdk/kind.ts';
import type { Resource } from '../sdk/resource.ts';
import { admissionNeeds, admissionVerbsOf, type InstallationIdentity } from './admission.ts';
import { type Definition, isAdmission, isController, resourcesOf } from './crds.ts';
import { definitionsInMember } from './member-webhooks.ts';
import { mirrorNeeds, type Need, needsOf, onKind, remoteNeeds, scheduleNeeds } from './needs.ts';
import { covers, policyRules, type RbacGrant } from './policy-rules.ts';
import {
  CONFIGURATION_KINDS,
  configurationName,
  converts,
  crdName,
  hasWebhooks,
  secretName,
} from './webhooks.ts';

export interface RbacOptions {
  /** The namespaces that Longshore is confined to, or undefined for all. */
  namespaces?: readonly string[] | undefined;
  /** Holds the ServiceAccount. */
  systemNamespace: string;
  /** Default: `longshore`. */
  serviceAccount?: string;
  /** The webhooks' certificate comes from files, so no Secret is needed. */
  certificateFiles?: boolean;
  installCrds?: boolean | undefined;
  /** For a member of a fleet, which has no hub-only controllers. */
  member?: boolean | undefined;
  /**
   * Whether a member may have webhooks. Whoever writes a configuration can intercept any write in the cluster, so the
   * default is true only without `namespaces`.
   */
  webhooks?: boolean | undefined;
  /** Lets the ServiceAccount ask for tokens of its own, and of no other. */
  renewsToken?: boolean;
  /** For the hub of a fleet. A pool with its own credentials gets the ServiceAccount `NAME-NAMESPACE`. */
  hub?: HubAccess | undefined;
  /** The account follows the Functions, and `deploy` is to give it their permissions. */
  deployedFunctions?: boolean | undefined;
  /** Narrows the permissions to those without which this pod cannot work. */
  pod?: ChartPod | undefined;
}

/** Marks an account for `deploy`. The label names its installation, and the annotation describes it, as JSON. */
export const RUNS_DEPLOYED = 'longshore.dev/runs-deployed-functions';

type RoleName = 'watcher' | 'worker' | 'gateway';

/** A pod of the Helm chart, where each workload has its own account, and Helm creates the webhooks' objects. */
export interface ChartPod {
  roles: readonly RoleName[];
  servesWebhooks: boolean;
}

function plays({ pod }: RbacOptions, role: RoleName): boolean {
  return pod?.roles.includes(role) ?? true;
}

/** The settings of a fleet that bear on its permissions in the hub. */
export interface HubAccess {
  /** Whose Secrets register clusters. Empty for `--all-contexts` alone. */
  sources: readonly string[];
  /** Undefined for every namespace. */
  tenants?: readonly string[] | undefined;
  /** The namespace of a pool's own credentials. Such a pool reads no other Secret. */
  pool?: string | undefined;
  /** The namespaces of the pools whose tokens are renewed. */
  pools?: readonly string[] | undefined;
}

/** A grant in some namespaces, or cluster-wide without them. */
interface NamespacedGrant extends RbacGrant {
  namespaces?: readonly string[] | undefined;
}

/** The uid of kube-system tells one cluster from another. */
const IDENTIFY_CLUSTER: RbacGrant = {
  group: '',
  resource: 'namespaces',
  verb: 'get',
  name: 'kube-system',
};

/** These tell which addresses are the hub's own, and so closed to tenants. */
const FIND_NETWORKS: RbacGrant[] = [Service, Node, EndpointSlice].flatMap(({ group, plural }) =>
  ['list', 'watch'].map((verb) => ({ group, resource: plural, verb })),
);

/** The API server refuses an Event about a cluster-scoped object in a namespace of our own. */
const CLUSTER_EVENTS_NAMESPACE = 'default';

/** The ServiceAccount, roles and bindings that allow what the definitions need, and nothing else. */
export function rbacOf(definitions: readonly Definition[], options: RbacOptions): KubeObject[] {
  const { namespaces, systemNamespace, hub } = options;
  const installation = options.serviceAccount ?? 'longshore';
  const serviceAccount = hub?.pool ? `${installation}-${hub.pool}` : installation;
  const scopes = {
    cluster: undefined,
    watched: namespaces,
    system: [systemNamespace],
    default: [CLUSTER_EVENTS_NAMESPACE],
  };
  const needs: NamespacedGrant[] = [
    ...allNeeds(definitions, { ...options, serviceAccount }).map(({ onlyIn, ...need }) => ({
      ...need,
      namespaces: onlyIn ? (namespaces ?? [onlyIn]).filter((name) => name === onlyIn) : scopes[need.scope],
    })),
    ...(hub ? hubGrants(hub, systemNamespace, plays(options, 'gateway')) : []),
  ];
  if (options.renewsToken)
    needs.push({
      group: '',
      resource: 'serviceaccounts/token',
      verb: 'create',
      name: serviceAccount,
      namespaces: scopes.system,
    });
  const clusterWide = needs.filter((need) => !need.namespaces);
  const local = needs.filter((need) => !clusterWide.some((wider) => covers(wider, need)));

  // Installations in different system namespaces must not overwrite each other's roles.
  const name = `${systemNamespace}:${serviceAccount}`;
  const binding = (role: Kind): Pick<RoleBinding, 'roleRef' | 'subjects'> => ({
    roleRef: { apiGroup: role.group, kind: role.kind, name },
    subjects: [{ kind: 'ServiceAccount', name: serviceAccount, namespace: systemNamespace }],
  });

  const mark = options.deployedFunctions && {
    labels: { [RUNS_DEPLOYED]: installation },
    annotations: {
      [RUNS_DEPLOYED]: JSON.stringify({ namespaces, certificateFiles: options.certificateFiles }),
    },
  };
  const objects: KubeObject[] = [
    ServiceAccount.of({ metadata: { name: serviceAccount, namespace: systemNamespace, ...mark } }),
  ];
  if (clusterWide.length > 0) {
    objects.push(
      ClusterRole.of({ metadata: { name }, rules: policyRules(clusterWide) }),
      ClusterRoleBinding.of({ metadata: { name }, ...binding(ClusterRole) }),
    );
  }
  for (const namespace of [...new Set(local.flatMap((need) => need.namespaces ?? []))].sort()) {
    const grants = local.filter((need) => need.namespaces?.includes(namespace));
    objects.push(
      Role.of({ metadata: { name, namespace }, rules: policyRules(grants) }),
      RoleBinding.of({ metadata: { name, namespace }, ...binding(Role) }),
    );
  }
  return objects;
}

function allNeeds(definitions: readonly Definition[], options: RbacOptions & InstallationIdentity): Need[] {
  const { namespaces, member, hub, pod } = options;
  const controllers = definitions.filter(isController);
  const running = controllers.filter(({ hubOnly }) => !(member && hubOnly));
  const resources = resourcesOf(member ? running : definitions);
  const [watches, works] = [plays(options, 'watcher'), plays(options, 'worker')];
  const reached = works ? remoteNeeds(controllers, namespaces !== undefined) : [];
  const local = watches || works ? running.flatMap(works ? needsOf : mirrorNeeds) : [];
  const needs = [...(member && namespaces ? confined(local, running) : local), ...reached];
  if (hub?.pool) return needs;
  if (options.deployedFunctions) needs.push(...deployedNeeds(watches));
  if (!member && watches) needs.push(...scheduleNeeds(controllers));
  if (!member && (pod?.servesWebhooks ?? true)) needs.push(...webhookNeeds(definitions, options));
  if (member && (options.webhooks ?? !namespaces)) needs.push(...memberWebhookNeeds(definitions, options));
  if (options.installCrds && watches) {
    const installed = resources.filter((resource) => member || !converts(resource));
    needs.push(...onCrds(installed, ['get', 'create', 'patch']));
  }
  // The needs that follow are optional, so an installation that otherwise needs only Roles goes without them.
  if (pod || (namespaces && !needs.some(({ scope }) => scope === 'cluster'))) return needs;
  // This one is to report an outdated CRD.
  needs.push(...onCrds(resources, ['get']));
  if (member) return [...needs, { ...IDENTIFY_CLUSTER, scope: 'cluster' }];
  // These are to remove a configuration whose last webhook has left the code.
  const mayHaveHadWebhooks =
    resources.length > 0 || definitions.some(isAdmission) || options.deployedFunctions;
  const kinds = mayHaveHadWebhooks ? Object.values(CONFIGURATION_KINDS) : [];
  return [...needs, ...kinds.flatMap((kind) => onNamed(kind, configurationName(options), ['get', 'delete']))];
}

/**
 * Functions are loaded once for the whole fleet, so they declare their needs for a whole cluster. Outside its namespaces a
 * confined member may only read, and keep the status and finalizers of the objects that it reconciles.
 */
function confined(needs: Need[], controllers: Controller[]): Need[] {
  const isOwnStatus = ({ group, resource, verb }: Need): boolean =>
    ['patch', 'update'].includes(verb) &&
    controllers.some(({ for: kind }) => kind?.group === group && kind.plural === resource.split('/')[0]);
  return needs.filter(
    (need) => need.scope !== 'cluster' || ['get', 'list', 'watch'].includes(need.verb) || isOwnStatus(need),
  );
}

/** Objects are created by server-side apply, which unlike a POST can be limited to a name. */
function webhookNeeds(
  definitions: readonly Definition[],
  options: RbacOptions & InstallationIdentity,
): Need[] {
  const keep = ['get', 'watch', ...(options.pod ? [] : ['create']), 'patch'];
  const verbs = admissionVerbsOf(definitions);
  const needsSecret = hasWebhooks(definitions) && !options.certificateFiles && !options.member;
  return [
    ...verbs.flatMap((verb) => onNamed(CONFIGURATION_KINDS[verb], configurationName(options), keep)),
    ...admissionNeeds(definitions),
    ...onCrds(resourcesOf(definitions).filter(converts), ['get', 'watch', 'patch']),
    ...(needsSecret ? onNamed(Secret, secretName(options), keep) : []),
  ];
}

/** The configurations are named after the account, and are deleted with its ClusterRole, which owns them. */
function memberWebhookNeeds(
  definitions: readonly Definition[],
  options: RbacOptions & InstallationIdentity,
): Need[] {
  const enabled = definitionsInMember(definitions, options.namespaces !== undefined, () => true);
  const role = `${options.systemNamespace}:${options.serviceAccount}`;
  return [
    ...webhookNeeds(enabled, options),
    ...(hasWebhooks(enabled) ? onNamed(ClusterRole, role, ['get']) : []),
    ...Object.values(CONFIGURATION_KINDS).flatMap((kind) =>
      onNamed(kind, configurationName(options), ['get', 'delete']),
    ),
  ];
}

/** No role may write a Function's spec, which would let it run code as any of the others. */
function deployedNeeds(writesStatus: boolean): Need[] {
  return [
    ...onKind(DeployedFunction, ['get', 'list', 'watch']),
    ...onKind(DeployedFunction, writesStatus ? ['patch'] : [], 'status'),
    ...onKind(ConfigMap, ['get']),
  ].map((need) => ({ ...need, scope: 'system' }));
}

function onCrds(resources: Resource[], verbs: string[]): Need[] {
  return resources.flatMap((resource) => onNamed(CustomResourceDefinition, crdName(resource), verbs));
}

function onNamed(kind: Kind, name: string, verbs: string[]): Need[] {
  return onKind(kind, verbs).map((need) => ({
    ...need,
    name,
    scope: kind.namespaced ? 'system' : 'cluster',
  }));
}

/** The grants in the hub to follow the registrations, and for the API to change them and to check its tokens. */
function hubGrants(
  { sources, tenants, pool, pools = [] }: HubAccess,
  systemNamespace: string,
  servesApi: boolean,
): NamespacedGrant[] {
  const system = [systemNamespace];
  if (pool) {
    return [
      ...onCore('configmaps', ['list', 'watch'], system),
      ...onCore('secrets', ['list', 'watch'], [pool]),
      ...FIND_NETWORKS,
    ];
  }
  const forApi = <T>(...items: T[]): T[] => (servesApi ? items : []);
  const grants: NamespacedGrant[] = [
    ...onCore('secrets', ['list', 'watch', ...forApi('create', 'patch')], system),
    IDENTIFY_CLUSTER,
    ...forApi(
      { group: 'authentication.k8s.io', resource: 'tokenreviews', verb: 'create' },
      { group: 'authorization.k8s.io', resource: 'subjectaccessreviews', verb: 'create' },
    ),
  ];
  if (sources.length === 0) return grants;
  const verbs = [
    ...forApi('create', 'patch'),
    ...(sources.includes('capi') ? ['get'] : []),
    ...(sources.includes('longshore') ? forApi('delete') : []),
  ];
  return [
    ...grants,
    ...FIND_NETWORKS,
    ...onCore('secrets', ['list', 'watch', ...verbs], tenants && [...system, ...tenants]),
    ...onCore('secrets', forApi('list', 'watch', 'patch'), pools),
    ...onCore('configmaps', ['list', 'watch', 'create', 'update', 'delete'], system),
  ];
}

function onCore(resource: string, verbs: string[], namespaces?: readonly string[]): NamespacedGrant[] {
  return verbs.map((verb) => ({ group: '', resource, verb, namespaces }));
}
