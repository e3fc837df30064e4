// The built-in kinds of Kubernetes. Each name is both a kind and the type of its objects as JSON.
import type { models, Wire, WireObject } from '../../infra/kube/models.ts';
import type { KubeObject } from '../../infra/kube/types.ts';
import { defineKind, type Kind } from './kind.ts';
import { pluralOf } from './names.ts';

const NETWORKING = 'networking.k8s.io/v1';
const RBAC = 'rbac.authorization.k8s.io/v1';
const ADMISSION = 'admissionregistration.k8s.io/v1';

function namespaced<T extends KubeObject>(apiVersion: string, kind: string): Kind<T> {
  const [version = '', group = ''] = apiVersion.split('/').reverse();
  return defineKind({ group, version, kind, plural: pluralOf(kind.toLowerCase()), namespaced: true });
}

function clusterScoped<T extends KubeObject>(apiVersion: string, kind: string): Kind<T> {
  return { ...namespaced<T>(apiVersion, kind), namespaced: false };
}

export interface ConfigMap extends WireObject<models.V1ConfigMap> {}
/** The namespaced kind in `v1`. */
export const ConfigMap = namespaced<ConfigMap>('v1', 'ConfigMap');

export interface LimitRange extends WireObject<models.V1LimitRange> {}
/** The namespaced kind in `v1`. */
export const LimitRange = namespaced<LimitRange>('v1', 'LimitRange');

export interface Namespace extends WireObject<models.V1Namespace> {}
/** The cluster-scoped kind in `v1`. */
export const Namespace = clusterScoped<Namespace>('v1', 'Namespace');

export interface Node extends WireObject<models.V1Node> {}
/** The cluster-scoped kind in `v1`. */
export const Node = clusterScoped<Node>('v1', 'Node');

export interface PersistentVolume extends WireObject<models.V1PersistentVolume> {}
/** The cluster-scoped kind in `v1`. */
export const PersistentVolume = clusterScoped<PersistentVolume>('v1', 'PersistentVolume');

export interface PersistentVolumeClaim extends WireObject<models.V1PersistentVolumeClaim> {}
/** The namespaced kind in `v1`. */
export const PersistentVolumeClaim = namespaced<PersistentVolumeClaim>('v1', 'PersistentVolumeClaim');

export interface Pod extends WireObject<models.V1Pod> {}
/** The namespaced kind in `v1`. */
export const Pod = namespaced<Pod>('v1', 'Pod');

export interface ReplicationController extends WireObject<models.V1ReplicationController> {}
/** The namespaced kind in `v1`. */
export const ReplicationController = namespaced<ReplicationController>('v1', 'ReplicationController');

export interface ResourceQuota extends WireObject<models.V1ResourceQuota> {}
/** The namespaced kind in `v1`. */
export const ResourceQuota = namespaced<ResourceQuota>('v1', 'ResourceQuota');

export interface Secret extends WireObject<models.V1Secret> {}
/** The kind in `v1`. Only its metadata is mirrored, so every read is live. */
export const Secret = namespaced<Secret>('v1', 'Secret');

export interface Service extends WireObject<models.V1Service> {}
/** The namespaced kind in `v1`. */
export const Service = namespaced<Service>('v1', 'Service');

export interface ServiceAccount extends WireObject<models.V1ServiceAccount> {}
/** The namespaced kind in `v1`. */
export const ServiceAccount = namespaced<ServiceAccount>('v1', 'ServiceAccount');

export interface DaemonSet extends WireObject<models.V1DaemonSet> {}
/** The namespaced kind in `apps/v1`. */
export const DaemonSet = namespaced<DaemonSet>('apps/v1', 'DaemonSet');

export interface Deployment extends WireObject<models.V1Deployment> {}
/** The namespaced kind in `apps/v1`. */
export const Deployment = namespaced<Deployment>('apps/v1', 'Deployment');

export interface ReplicaSet extends WireObject<models.V1ReplicaSet> {}
/** The namespaced kind in `apps/v1`. */
export const ReplicaSet = namespaced<ReplicaSet>('apps/v1', 'ReplicaSet');

export interface StatefulSet extends WireObject<models.V1StatefulSet> {}
/** The namespaced kind in `apps/v1`. */
export const StatefulSet = namespaced<StatefulSet>('apps/v1', 'StatefulSet');

export interface CronJob extends WireObject<models.V1CronJob> {}
/** The namespaced kind in `batch/v1`. */
export const CronJob = namespaced<CronJob>('batch/v1', 'CronJob');

export interface Job extends WireObject<models.V1Job> {}
/** The namespaced kind in `batch/v1`. */
export const Job = namespaced<Job>('batch/v1', 'Job');

export interface HorizontalPodAutoscaler extends WireObject<models.V2HorizontalPodAutoscaler> {}
/** The namespaced kind in `autoscaling/v2`. */
export const HorizontalPodAutoscaler = namespaced<HorizontalPodAutoscaler>(
  'autoscaling/v2',
  'HorizontalPodAutoscaler',
);

export interface PodDisruptionBudget extends WireObject<models.V1PodDisruptionBudget> {}
/** The namespaced kind in `policy/v1`. */
export const PodDisruptionBudget = namespaced<PodDisruptionBudget>('policy/v1', 'PodDisruptionBudget');

export interface Ingress extends WireObject<models.V1Ingress> {}
/** The namespaced kind in `networking.k8s.io/v1`. */
export const Ingress = namespaced<Ingress>(NETWORKING, 'Ingress');

export interface IngressClass extends WireObject<models.V1IngressClass> {}
/** The cluster-scoped kind in `networking.k8s.io/v1`. */
export const IngressClass = clusterScoped<IngressClass>(NETWORKING, 'IngressClass');

export interface NetworkPolicy extends WireObject<models.V1NetworkPolicy> {}
/** The namespaced kind in `networking.k8s.io/v1`. */
export const NetworkPolicy = namespaced<NetworkPolicy>(NETWORKING, 'NetworkPolicy');

export interface EndpointSlice extends WireObject<models.V1EndpointSlice> {}
/** The namespaced kind in `discovery.k8s.io/v1`. */
export const EndpointSlice = namespaced<EndpointSlice>('discovery.k8s.io/v1', 'EndpointSlice');

export interface StorageClass extends WireObject<models.V1StorageClass> {}
/** The cluster-scoped kind in `storage.k8s.io/v1`. */
export const StorageClass = clusterScoped<StorageClass>('storage.k8s.io/v1', 'StorageClass');

export interface PriorityClass extends WireObject<models.V1PriorityClass> {}
/** The cluster-scoped kind in `scheduling.k8s.io/v1`. */
export const PriorityClass = clusterScoped<PriorityClass>('scheduling.k8s.io/v1', 'PriorityClass');

export interface ClusterRole extends WireObject<models.V1ClusterRole> {}
/** The cluster-scoped kind in `rbac.authorization.k8s.io/v1`. */
export const ClusterRole = clusterScoped<ClusterRole>(RBAC, 'ClusterRole');

export interface ClusterRoleBinding extends WireObject<models.V1ClusterRoleBinding> {}
/** The cluster-scoped kind in `rbac.authorization.k8s.io/v1`. */
export const ClusterRoleBinding = clusterScoped<ClusterRoleBinding>(RBAC, 'ClusterRoleBinding');

export interface Role extends WireObject<models.V1Role> {}
/** The namespaced kind in `rbac.authorization.k8s.io/v1`. */
export const Role = namespaced<Role>(RBAC, 'Role');

export interface RoleBinding extends WireObject<models.V1RoleBinding> {}
/** The namespaced kind in `rbac.authorization.k8s.io/v1`. */
export const RoleBinding = namespaced<RoleBinding>(RBAC, 'RoleBinding');

export interface CustomResourceDefinition extends WireObject<models.V1CustomResourceDefinition> {}
/** The cluster-scoped kind in `apiextensions.k8s.io/v1`. */
export const CustomResourceDefinition = clusterScoped<CustomResourceDefinition>(
  'apiextensions.k8s.io/v1',
  'CustomResourceDefinition',
);

export interface MutatingWebhookConfiguration extends WireObject<models.V1MutatingWebhookConfiguration> {}
/** The cluster-scoped kind in `admissionregistration.k8s.io/v1`. */
export const MutatingWebhookConfiguration = clusterScoped<MutatingWebhookConfiguration>(
  ADMISSION,
  'MutatingWebhookConfiguration',
);

export interface ValidatingWebhookConfiguration extends WireObject<models.V1ValidatingWebhookConfiguration> {}
/** The cluster-scoped kind in `admissionregistration.k8s.io/v1`. */
export const ValidatingWebhookConfiguration = clusterScoped<ValidatingWebhookConfiguration>(
  ADMISSION,
  'ValidatingWebhookConfiguration',
);

export interface ValidatingAdmissionPolicy extends WireObject<models.V1ValidatingAdmissionPolicy> {}
/** The cluster-scoped kind in `admissionregistration.k8s.io/v1`. */
export const ValidatingAdmissionPolicy = clusterScoped<ValidatingAdmissionPolicy>(
  ADMISSION,
  'ValidatingAdmissionPolicy',
);

export interface ValidatingAdmissionPolicyBinding extends WireObject<models.V1ValidatingAdmissionPolicyBinding> {}
/** The cluster-scoped kind in `admissionregistration.k8s.io/v1`. */
export const ValidatingAdmissionPolicyBinding = clusterScoped<ValidatingAdmissionPolicyBinding>(
  ADMISSION,
  'ValidatingAdmissionPolicyBinding',
);

/** One container of a Pod. */
export interface Container extends Wire<models.V1Container> {}

/** The spec of a Pod. */
export interface PodSpec extends Wire<models.V1PodSpec> {}

/** The template of a workload's Pods. */
export interface PodTemplateSpec extends Wire<models.V1PodTemplateSpec> {}

/** One rule of a Role or ClusterRole. */
export interface PolicyRule extends Wire<models.V1PolicyRule> {}

/** The role that a binding grants. */
export interface RoleRef extends Wire<models.V1RoleRef> {}

/** A user, group or ServiceAccount in a binding. */
export interface Subject extends Wire<models.RbacV1Subject> {}
