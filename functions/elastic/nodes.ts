// What runs a node set: its StatefulSet and its elasticsearch.yml.
//
// Paths, volume names and variables are ECK's. Users' templates refer to them, and a Pod that ECK made reads our
// elasticsearch.yml if its container restarts before the Pod is replaced.
import { type Container, type PodSpec, Secret, StatefulSet } from 'longshore';
import { claimsOf } from './claims.ts';
import {
  CLUSTER_LABEL,
  CLUSTER_UUID,
  configSecretOf,
  CONTAINER,
  DATA_VOLUME,
  HOME,
  HTTP_PORT,
  INITIAL_MASTERS,
  nameOf,
  READINESS_PORT,
  RESTART_TRIGGER,
  roleLabel,
  SCHEME_LABEL,
  setLabels,
  TRANSPORT_PORT,
  transportSecretOf,
  VERSION_LABEL,
} from './names.ts';
import { podTemplateOf } from './pod-template.ts';
import type { Elasticsearch } from './resource.ts';
import type { NodeSet } from './schema.ts';
import type { Keystore } from './secure-settings.ts';
import { flatten, isSingleNode, ROLES, rolesOf, schemeOf, type Settings, settingsFile } from './settings.ts';
import { compareVersions } from './version.ts';

type Volume = NonNullable<PodSpec['volumes']>[number];

const CONFIG = `${HOME}/config`;
const INTERNAL = '/mnt/elastic-internal';
const PRE_STOP_SECONDS = '50';

/** Elasticsearch wants these in its config directory. They are links to volumes, which the kubelet keeps up to date. */
const LINKS = [
  'elasticsearch-config/elasticsearch.yml',
  'unicast-hosts/unicast_hosts.txt',
  ...['users', 'users_roles', 'roles.yml', 'service_tokens'].map((file) => `xpack-file-realm/${file}`),
].map((file) => `${INTERNAL}/${file}`);

/** A node writes its keystore beside the image's own config files, and users' init containers install plugins. */
const PREPARE = `cp -R --remove-destination ${CONFIG}/. ${INTERNAL}/config
cp -R --remove-destination ${HOME}/plugins/. ${INTERNAL}/plugins
ln -sf ${LINKS.join(' ')} ${INTERNAL}/config`;

function settingsOf({ metadata, spec }: Elasticsearch, set: NodeSet): Settings {
  const isSecure = schemeOf(spec.http) === 'https';
  const ssl = (layer: string, pair: string): Settings => ({
    key: `${layer}-certs/${pair}.key`,
    certificate: `${layer}-certs/${pair}.crt`,
    certificate_authorities: [`${layer}-certs/ca.crt`],
  });
  const defaults = {
    'cluster.name': metadata.name,
    'cluster.routing.allocation.awareness.attributes': 'k8s_node_name',
    node: { name: '${POD_NAME}', 'attr.k8s_node_name': '${NODE_NAME}' },
    discovery: { seed_providers: 'file', seed_hosts: [] },
    network: { host: '0', publish_host: '${POD_IP}' },
    // Clients that discover nodes connect to this name, which the HTTP certificate has.
    'http.publish_host': `\${POD_NAME}.${nameOf(metadata.name, set.name)}.${metadata.namespace}.svc`,
    path: { data: `${HOME}/data`, logs: `${HOME}/logs` },
    'readiness.port': hasReadinessPort(spec.version) ? READINESS_PORT : undefined,
    'xpack.security': {
      enabled: true,
      // API keys and users' profiles are tied to the realms' names.
      authc: {
        'reserved_realm.enabled': false,
        realms: { 'file.file1.order': -100, 'native.native1.order': -99 },
      },
      'http.ssl': { enabled: isSecure, ...(isSecure && ssl('http', 'tls')) },
      'transport.ssl': {
        enabled: true,
        verification_mode: 'certificate',
        ...ssl('transport', '${POD_NAME}.tls'),
      },
    },
  };
  return { ...flatten(defaults), ...flatten(set.config) };
}

const hasReadinessPort = (version: string): boolean => compareVersions(version, '8.2.0') >= 0;

export function configOf(es: Elasticsearch, set: NodeSet): Secret {
  const { name: cluster, annotations = {} } = es.metadata;
  const name = nameOf(cluster, set.name);
  const bootstraps = !annotations[CLUSTER_UUID] && rolesOf(set).includes('master') && !isSingleNode(set);
  const masters = (bootstraps && annotations[INITIAL_MASTERS]) || undefined;
  const settings = { ...settingsOf(es, set), 'cluster.initial_master_nodes': masters?.split(',') };
  return Secret.of({
    metadata: { name: configSecretOf(name), labels: setLabels(cluster, name) },
    stringData: { 'elasticsearch.yml': settingsFile(settings) },
  });
}

function defaultPod({ metadata, spec }: Elasticsearch, set: NodeSet, keystore?: Keystore): PodSpec {
  const name = nameOf(metadata.name, set.name);
  const secret = (secretName: string): Partial<Volume> => ({ secret: { secretName } });
  const internal: [name: string, path: string, source: Partial<Volume>][] = [
    ['elasticsearch-config-local', CONFIG, { emptyDir: {} }],
    ['elasticsearch-plugins-local', `${HOME}/plugins`, { emptyDir: {} }],
    ['http-certificates', `${CONFIG}/http-certs`, secret(nameOf(metadata.name, 'http-certs-internal'))],
    ['transport-certificates', `${CONFIG}/transport-certs`, secret(transportSecretOf(name))],
    ['elasticsearch-config', `${INTERNAL}/elasticsearch-config`, secret(configSecretOf(name))],
    ['xpack-file-realm', `${INTERNAL}/xpack-file-realm`, secret(nameOf(metadata.name, 'xpack-file-realm'))],
    [
      'unicast-hosts',
      `${INTERNAL}/unicast-hosts`,
      { configMap: { name: nameOf(metadata.name, 'unicast-hosts') } },
    ],
  ];
  const mounted: typeof internal = [
    ...internal.map(([name, ...rest]): (typeof internal)[number] => [`elastic-internal-${name}`, ...rest]),
    ['elasticsearch-logs', `${HOME}/logs`, { emptyDir: {} }],
    ['tmp-volume', '/tmp', { emptyDir: {} }],
  ];
  const claims = claimsOf(set).map((claim) => claim.metadata.name);
  const volumes = mounted
    .map(([name, , source]) => ({ name, ...source }))
    .filter(({ name }) => !claims.includes(name));
  const volumeMounts = mounted.map(([name, mountPath]) => ({ name, mountPath }));
  const given = set.podTemplate?.spec;
  if (claims.includes(DATA_VOLUME) || given?.volumes?.some(({ name }) => name === DATA_VOLUME))
    volumeMounts.push({ name: DATA_VOLUME, mountPath: `${HOME}/data` });

  const initContainers: Container[] = [
    {
      name: 'elastic-internal-init-filesystem',
      command: ['bash', '-ec', PREPARE],
      volumeMounts: ['config', 'plugins'].map((directory) => ({
        name: `elastic-internal-elasticsearch-${directory}-local`,
        mountPath: `${INTERNAL}/${directory}`,
      })),
    },
  ];
  if (keystore) {
    const source = { name: 'elastic-internal-secure-settings', mountPath: `${INTERNAL}/secure-settings` };
    const files = keystore.settings.flatMap((setting) => [setting, `${source.mountPath}/${setting}`]);
    volumes.push({ name: source.name, ...secret(keystore.secretName) });
    initContainers.push({
      name: 'elastic-internal-init-keystore',
      command: [`${HOME}/bin/elasticsearch-keystore`, 'add-file', '--force', ...files],
      // With no volume behind the link to elasticsearch.yml, the tool needs none of the variables that the file names.
      volumeMounts: [volumeMounts[0]!, source],
    });
  }

  const variables = given?.containers?.find(({ name }) => name === CONTAINER)?.env;
  const wait =
    variables?.find(({ name }) => name === 'PRE_STOP_ADDITIONAL_WAIT_SECONDS')?.value ?? PRE_STOP_SECONDS;
  const fields = {
    POD_IP: 'status.podIP',
    POD_NAME: 'metadata.name',
    NODE_NAME: 'spec.nodeName',
    NAMESPACE: 'metadata.namespace',
  };
  const main: Container = {
    name: CONTAINER,
    image: spec.image || `docker.elastic.co/elasticsearch/elasticsearch:${spec.version}`,
    env: [
      ...Object.entries(fields).map(([name, fieldPath]) => ({
        name,
        valueFrom: { fieldRef: { apiVersion: 'v1', fieldPath } },
      })),
      { name: 'HEADLESS_SERVICE_NAME', value: name },
    ],
    ports: [
      { name: schemeOf(spec.http), containerPort: HTTP_PORT, protocol: 'TCP' },
      { name: 'transport', containerPort: TRANSPORT_PORT, protocol: 'TCP' },
    ],
    readinessProbe: {
      tcpSocket: { port: hasReadinessPort(spec.version) ? READINESS_PORT : HTTP_PORT },
      periodSeconds: 5,
      timeoutSeconds: 5,
    },
    // The node keeps answering until clients and proxies have dropped its address.
    lifecycle: wait === '0' ? undefined : { preStop: { exec: { command: ['sleep', wait] } } },
    securityContext: {
      // Older images give their user by name, which the kubelet cannot check.
      ...(compareVersions(spec.version, '8.8.0') >= 0 &&
        given?.securityContext?.runAsUser !== 0 && { runAsNonRoot: true }),
    },
    volumeMounts,
  };
  return {
    terminationGracePeriodSeconds: 180,
    securityContext: { fsGroup: 1000, fsGroupChangePolicy: 'OnRootMismatch' },
    initContainers,
    containers: [main],
    volumes,
  };
}

/** `trigger` is the restart trigger in force, which outlives its annotation so that removing that restarts nothing. */
export function statefulSetOf(
  es: Elasticsearch,
  set: NodeSet,
  keystore?: Keystore,
  trigger?: string,
): StatefulSet {
  const { version, http, revisionHistoryLimit } = es.spec;
  const name = nameOf(es.metadata.name, set.name);
  const labels = setLabels(es.metadata.name, name);
  const roles = rolesOf(set);
  const pod = {
    labels: {
      ...labels,
      [VERSION_LABEL]: version,
      [SCHEME_LABEL]: schemeOf(http),
      ...Object.fromEntries(ROLES.map((role) => [roleLabel(role), String(roles.includes(role))])),
    },
    annotations: { ...(trigger && { [RESTART_TRIGGER]: trigger }) },
    peers: { [CLUSTER_LABEL]: es.metadata.name },
    spec: defaultPod(es, set, keystore),
  };
  const template = podTemplateOf(pod, set, [settingsOf(es, set), keystore?.revision]);
  return StatefulSet.of({
    metadata: { name, namespace: es.metadata.namespace, labels },
    spec: {
      replicas: set.count ?? 0,
      serviceName: name,
      selector: { matchLabels: labels },
      podManagementPolicy: 'Parallel',
      updateStrategy: { type: 'OnDelete' },
      revisionHistoryLimit,
      template,
      volumeClaimTemplates: claimsOf(set),
    },
  });
}
