import {
  allowing,
  ClusterRole,
  ConfigMap,
  defineController,
  defineIndex,
  defineKind,
  dropFields,
  keepAnnotations,
  matching,
  Namespace,
  on,
  onRequest,
  onSchedule,
  Pod,
  pruning,
  Secret,
  SubjectAccessReview,
} from 'longshore';
import { expect, test } from 'vitest';

const map = () => [];
const push = onRequest('push', { secret: { env: 'SECRET' }, map });
const valid = { name: 'site', for: ConfigMap, reconcile() {} };
const keyed = { name: 'site', watches: [on(Pod, { map })], reconcile() {} };
const index = (name: string, kind: any = Pod) => defineIndex(kind, name, () => []);
const site = ({ metadata }) => metadata.annotations?.site ?? [];
const permission = { apiGroups: [''], resources: ['pods/log'], verbs: ['get'] };

test.each<[string, any]>([
  ['A controller is an object', undefined],
  ['name must be at most 50', { ...valid, name: 'Site' }],
  ['name must be at most 50', { ...valid, name: 'a'.repeat(51) }],
  ['name must be at most 50', { ...valid, name: undefined }],
  ['Controller "site": reconcile is missing', { name: 'site', for: Pod }],
  ['reconcile must be a function', { ...valid, reconcile: 1 }],
  ['unknown option "finalise". Did you mean "finalize"?', { ...valid, finalise() {} }],
  ['unknown option "leaderElection". The options are name, for', { ...valid, leaderElection: true }],
  ['for is not a kind but "Pod"', { ...valid, for: 'Pod' }],
  ['for is not a kind but null', { ...keyed, for: null }],
  ['reads[1] is not a kind but undefined', { ...valid, reads: [Pod, undefined] }],
  ['reads[0] takes the kind itself: Pod', { ...valid, reads: [on(Pod, {})] }],
  ['owns[0] is not a kind', { ...valid, owns: [{ apiVersion: 'v1', kind: 'Pod' }] }],
  ['owns[0].kind is not a kind', { ...valid, owns: [on(undefined as any, {})] }],
  ['owns must be an array', { ...valid, owns: Pod }],
  ['owns[0] has a map', { ...valid, owns: [on(Pod, { map })] }],
  ['Write on(Pod, { map })', { ...valid, watches: [Pod] }],
  ['watches[0] has no map', { ...valid, watches: [on(Pod, {})] }],
  ['watches[0]: unknown option "wen"', { ...valid, watches: [on(Pod, { map, wen: map } as any)] }],
  ['nothing would run it', { ...keyed, watches: [] }],
  ['nothing would run it', { ...keyed, watches: undefined }],
  ['triggers[0] is not a trigger', { ...keyed, triggers: ['@daily'] }],
  ['triggers[0]: The schedule "3 * *" is invalid', { ...keyed, triggers: [onSchedule('3 * *')] }],
  ['Did you mean "timeZone"', { ...keyed, triggers: [onSchedule('@daily', { timezone: 'UTC' })] }],
  ['"@daily" has no map', { ...valid, triggers: [onSchedule('@daily')] }],
  ...[undefined, 'hunter2', {}, { env: '' }, { value: 'hunter2' }, { env: 'A', file: 'b' }].map(
    (secret): any => [
      'since every request must be signed.',
      { ...keyed, triggers: [onRequest('push', { secret, map })] },
    ],
  ),
  ['findings need `for` or `watches`', { ...keyed, watches: [], triggers: [push], findings: true }],
  ['two triggers are named "push"', { ...keyed, triggers: [push, push] }],
  ['algorithm must be one of', { ...keyed, triggers: [{ ...push, signature: { algorithm: 'none' } }] }],
  ['owns needs `for`', { ...keyed, owns: [Pod] }],
  ['finalize applies to the objects of `for`', { ...keyed, finalize() {} }],
  ['finalizer needs `finalize`', { ...valid, finalizer: 'example.com/clean-up' }],
  ['finalizer must be a name such as', { ...valid, finalize() {}, finalizer: 'a/b/c' }],
  ['finalizer must be a name such as', { ...valid, finalize() {}, finalizer: 'Example.com/b' }],
  ['when applies to the objects of `for`', { ...keyed, when: () => true }],
  ['Pod has two indexes named "node"', { ...valid, indexes: [index('node'), index('node')] }],
  ['the name "a:b" must be one word', { ...valid, indexes: [index('a:b')] }],
  ['indexes[0] is not an index', { ...valid, indexes: [Pod] }],
  ['concurrency must be a positive whole number', { ...valid, concurrency: 1.5 }],
  ['concurrency must be a positive whole number', { ...valid, concurrency: 0 }],
  ['timeout must be a positive number of milliseconds', { ...valid, timeout: '5s' }],
  ['timeout must be a positive number of milliseconds', { ...valid, timeout: Infinity }],
  ['backoff.max must be a positive', { ...valid, backoff: { max: -1 } }],
  ['backoff.initial must not exceed', { ...valid, backoff: { initial: 2, max: 1 } }],
  ['settings must be JSON', { ...valid, settings: { size: 1n } }],
  ['ConfigMap is in readsLive', { ...valid, readsLive: [dropFields(ConfigMap, 'data')] }],
  ['ConfigMap is in writesLive', { ...valid, writesLive: [ConfigMap] }],
  ['SubjectAccessReview is not stored', { ...valid, writes: [SubjectAccessReview] }],
  ['pruning(Pod) works only in', { ...keyed, writes: [pruning(Pod)] }],
  ['pruning(Pod) works only in', { ...valid, writesLive: [pruning(Pod)] }],
  ['pruning(Pod) works only in', { ...valid, remote: { writes: [pruning(Pod)] } }],
  ["Add 'delete' to allowing", { ...valid, owns: [pruning(allowing(Pod, 'patch'))] }],
  ['allowing(Pod) is only read', { ...valid, reads: [allowing(Pod, 'evict')] }],
  ['cannot own a cluster-scoped ClusterRole', { ...valid, owns: [on(ClusterRole, {})] }],
  ['permissions[0].verbs must be a list', { ...valid, permissions: [{ ...permission, verbs: 'get' }] }],
  ['Kubernetes reads as every name', { ...valid, permissions: [{ ...permission, resourceNames: [] }] }],
  [
    'indexes[0] reads the annotation "site" of a Secret',
    { ...valid, indexes: [defineIndex(Secret, 'i', site)] },
  ],
  [
    "Declare keepAnnotations(Secret, 'site')",
    { ...valid, watches: [on(Secret, { map: async (secret) => site(secret) })] },
  ],
  [
    'watches[0].map reads "type" of a Secret',
    { ...valid, watches: [on(Secret, { map: ({ type }) => (type ? [] : []) })] },
  ],
])('refuses with: %s', (message, definition) => {
  expect(() => defineController(definition)).toThrow(message);
  expect(() => defineController(definition)).toThrow(TypeError);
});

test.each<any>([
  keyed,
  { ...valid, watches: [on(keepAnnotations(Secret, 'site'), { map: site })] },
  { ...valid, name: 'a'.repeat(50), finalize: undefined, readsLive: [Secret], permissions: [permission] },
  { ...valid, for: Namespace, owns: [ClusterRole, on(Pod, { when: () => true })] },
  { ...valid, indexes: [index('node'), index('node', Secret)], backoff: { initial: 5 } },
])('accepts valid definition %#', (definition) => {
  expect(defineController(definition)).toBe(definition);
});

const type = { group: 'example.com', version: 'v1', kind: 'Cache', plural: 'caches', namespaced: true };

test.each<[string, any]>([
  ['plural must be the lower-case name', { ...type, plural: undefined }],
  ['plural must be the lower-case name', { ...type, plural: 'Caches' }],
  ['group must be an API group', { ...type, group: 'example.com/v1' }],
  ['namespaced must be true or false', { ...type, namespaced: 'false' }],
  ['unknown option "scope"', { ...type, scope: 'Cluster' }],
  ['group must be', undefined],
])('defineKind refuses with: %s', (message, given) => {
  expect(() => defineKind(given)).toThrow(message);
});

test.each<[string, () => unknown]>([
  ['unknown option "app"', () => matching(Pod, { selector: { app: 'web' } })],
  ['unknown option "labels"', () => matching(Pod, { labels: { app: 'web' } })],
  ['must be an object', () => matching(Pod, undefined)],
  ['Invalid label selector', () => matching(Pod, { selector: { matchLabels: { app: 'a,b=c' } } })],
  ['Invalid field selector', () => matching(Pod, { fields: { 'a=b,c': 'd' } })],
  ['Invalid field selector', () => matching(Pod, { fields: { 'spec.hostNetwork': true } })],
  ['has a filter already', () => matching(matching(Pod, { fields: { a: 'b' } }), { fields: { c: 'd' } })],
  ['"update" is not one of create, patch', () => allowing(Pod, 'update')],
])('a modifier refuses with: %s', (message, modify) => {
  expect(modify).toThrow(message);
});

test('keepAnnotations refuses the copy that kubectl keeps', () => {
  expect(() => keepAnnotations(Secret, 'kubectl.kubernetes.io/last-applied-configuration')).toThrow('a copy');
});
