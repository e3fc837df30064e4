// What runs a Kibana: its kibana.yml and its Deployment. Paths and volume names are ECK's, which templates refer to.
import { type Container, Deployment, type PodSpec } from 'longshore';
import { podTemplateOf } from '../pod-template.ts';
import type { Keystore } from '../secure-settings.ts';
import { flatten, schemeOf, type Settings } from '../settings.ts';
import { caSecretOf, type Login } from './association.ts';
import { type Kibana, kibanaLabels, NAME_LABEL } from './resource.ts';

export const CONTAINER = 'kibana';
export const PORT = 5601;
export const VERSION_LABEL = 'kibana.k8s.elastic.co/version';
const HOME = '/usr/share/kibana';
const INTERNAL = '/mnt/elastic-internal';
const CERTIFICATES = `${INTERNAL}/http-certs`;
const CLUSTER_CA = `${HOME}/config/elasticsearch-certs`;

/** Its arguments are the settings' names. The tool keeps its file in `KBN_PATH_CONF`. */
const BUILD_KEYSTORE = `rm -f "$KBN_PATH_CONF/kibana.keystore"
${HOME}/bin/kibana-keystore create
for name; do ${HOME}/bin/kibana-keystore add "$name" --stdin < "${INTERNAL}/secure-settings/$name"; done`;

export function settingsOf({ metadata, spec }: Kibana, login: Login | undefined): Settings {
  const given = flatten(spec.config);
  const ssl = { enabled: true, certificate: `${CERTIFICATES}/tls.crt`, key: `${CERTIFICATES}/tls.key` };
  const defaults = {
    server: { name: metadata.name, host: '0.0.0.0', ...(schemeOf(spec.http) === 'https' && { ssl }) },
    'monitoring.ui.container.elasticsearch.enabled': true,
    elasticsearch: login && {
      hosts: [login.url],
      // Kibana refuses to start with both.
      serviceAccountToken: 'elasticsearch.username' in given ? undefined : login.token,
      // A user's certificate seldom names the Service.
      ssl: login.ca && { certificateAuthorities: `${CLUSTER_CA}/ca.crt`, verificationMode: 'certificate' },
    },
  };
  return { ...flatten(defaults), ...given };
}

/** Where Kibana answers, which a variable or a setting may move. */
function basePathOf({ spec }: Kibana): string {
  const variables = spec.podTemplate?.spec?.containers?.find(({ name }) => name === CONTAINER)?.env ?? [];
  const valueOf = (setting: string): unknown =>
    variables.find(({ name }) => name === `SERVER_${setting.toUpperCase()}`)?.value ??
    flatten(spec.config)[`server.${setting}`];
  const path = valueOf('basePath');
  return String(valueOf('rewriteBasePath')) === 'true' && typeof path === 'string' ? path : '';
}

function defaultPod(kibana: Kibana, hasCa: boolean, keystore: Keystore | undefined): PodSpec {
  const {
    metadata: { name },
    spec,
  } = kibana;
  const scheme = schemeOf(spec.http);
  const volumes: NonNullable<PodSpec['volumes']> = [];
  /** Adds a volume, which is empty unless it has a Secret, and gives its mount. */
  function mount(name: string, mountPath: string, secretName?: string): { name: string; mountPath: string } {
    volumes.push({ name, ...(secretName ? { secret: { secretName } } : { emptyDir: {} }) });
    return { name, mountPath };
  }
  const volumeMounts: Container['volumeMounts'] = [
    {
      ...mount('elastic-internal-kibana-config', `${HOME}/config/kibana.yml`, `${name}-kb-config`),
      subPath: 'kibana.yml',
    },
    mount('elastic-internal-http-certificates', CERTIFICATES, `${name}-kb-http-certs-internal`),
    mount('kibana-data', `${HOME}/data`),
    mount('kibana-logs', `${HOME}/logs`),
    mount('temp-volume', '/tmp'),
  ];
  if (hasCa) volumeMounts.push(mount('elasticsearch-certs', CLUSTER_CA, caSecretOf(name)));
  const initContainers: Container[] = [];
  if (keystore) {
    const store = mount('elastic-internal-keystore', `${INTERNAL}/keystore`);
    volumeMounts.push({ ...store, mountPath: `${HOME}/config/kibana.keystore`, subPath: 'kibana.keystore' });
    initContainers.push({
      name: 'elastic-internal-init-keystore',
      command: ['bash', '-ec', BUILD_KEYSTORE, 'bash', ...keystore.settings],
      env: [{ name: 'KBN_PATH_CONF', value: store.mountPath }],
      volumeMounts: [
        store,
        mount('elastic-internal-secure-settings', `${INTERNAL}/secure-settings`, keystore.secretName),
      ],
    });
  }
  const main: Container = {
    name: CONTAINER,
    image: spec.image || `docker.elastic.co/kibana/kibana:${spec.version}`,
    ports: [{ name: scheme, containerPort: PORT, protocol: 'TCP' }],
    readinessProbe: {
      httpGet: {
        port: PORT,
        path: `${basePathOf(kibana)}/login`,
        scheme: scheme === 'https' ? 'HTTPS' : 'HTTP',
      },
      timeoutSeconds: 5,
    },
    volumeMounts,
  };
  return {
    securityContext: { runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000 },
    initContainers,
    containers: [main],
    volumes,
  };
}

export interface Inputs {
  /** The text of kibana.yml. Its random keys keep a digest of it from confirming a guess at another value. */
  config: string;
  cert: string;
  login: Login | undefined;
  keystore: Keystore | undefined;
  /** Two versions must never run together, since the newer migrates the saved objects. */
  isUpgrade: boolean;
}

export function deploymentOf(
  kibana: Kibana,
  { config, cert, login, keystore, isUpgrade }: Inputs,
): Deployment {
  const {
    metadata: { name },
    spec,
  } = kibana;
  const labels = kibanaLabels(name);
  const pod = {
    labels: { ...labels, [VERSION_LABEL]: spec.version },
    peers: { [NAME_LABEL]: name },
    spec: defaultPod(kibana, !!login?.ca, keystore),
  };
  // Kibana reads its files only as it starts.
  const files = [config, schemeOf(spec.http) === 'https' && cert, login?.ca, keystore?.revision];
  const template = podTemplateOf(pod, spec, files);
  return Deployment.of({
    metadata: { name: `${name}-kb`, labels },
    spec: {
      replicas: spec.count ?? 0,
      revisionHistoryLimit: spec.revisionHistoryLimit,
      selector: { matchLabels: labels },
      // Recreate forbids these limits, which an apply removes only if it has set them.
      strategy: isUpgrade
        ? { type: 'Recreate' }
        : { type: 'RollingUpdate', rollingUpdate: { maxSurge: '25%', maxUnavailable: '25%' } },
      template,
    },
  });
}
