// Reconciles a Kibana: its Service and certificates, its login, its keys and settings, and its Deployment.
import {
  allowing,
  annotationsChanged,
  anyOf,
  type ConditionInput,
  type Context,
  defineController,
  Deployment,
  generationChanged,
  matching,
  type ObjectKey,
  on,
  Pod,
  type Reader,
  type Result,
  Secret,
  Service,
  type Stored,
  TerminalError,
} from 'longshore';
import { parseDocument } from 'yaml';
import { applyHttpCertificates } from '../certificates.ts';
import { describeProblem, normalized } from '../checks.ts';
import { ECK, TYPE_LABEL } from '../names.ts';
import { Elasticsearch } from '../resource.ts';
import { deletePublicSecrets, randomText, saveSecret, type Texts, textsOf } from '../secrets.ts';
import { applySecureSettings, readSecureSettings } from '../secure-settings.ts';
import { applyService, serviceOf } from '../services.ts';
import { flatten, schemeOf, type Settings, settingsFile } from '../settings.ts';
import { faultOf, hasStarted } from '../status.ts';
import { inheritFields } from '../takeover.ts';
import { compareVersions, partsOfVersion } from '../version.ts';
import { associate, byReference, type Login, recordAssociation, referenceTo } from './association.ts';
import { CONTAINER, deploymentOf, PORT, settingsOf, VERSION_LABEL } from './deployment.ts';
import { Kibana, kibanaLabels, NAME_LABEL, problemsOf } from './resource.ts';

const KEYS = ['security', 'reporting', 'encryptedSavedObjects'].map((part) => `xpack.${part}.encryptionKey`);
const CONTROLLER = 'kibana';
const OURS = { selector: { matchLabels: { [TYPE_LABEL]: 'kibana' } } };
const OurPod = matching(Pod, OURS);
const OurDeployment = matching(Deployment, OURS);

/** Why a Kibana is not ready. Only the reason `Progressing` is no fault. */
interface Obstacle {
  reason: string;
  message: string;
}

async function keysFor(object: Stored, mirror: Reader): Promise<ObjectKey[]> {
  const { labels, namespace } = object.metadata;
  const readers = await mirror.find(byReference, referenceTo(object));
  const keys = readers.map(({ metadata }) => ({ name: metadata.name, namespace: metadata.namespace }));
  return labels?.[NAME_LABEL] ? [...keys, { name: labels[NAME_LABEL], namespace }] : keys;
}

export const kibanaController = defineController({
  name: CONTROLLER,
  for: allowing(Kibana, 'patch', 'status'),
  when: anyOf(generationChanged, annotationsChanged),
  owns: [OurDeployment, Service, Secret],
  indexes: [byReference],
  watches: [
    on(Secret, { map: keysFor }),
    on(Service, { map: keysFor }),
    on(OurPod, { map: keysFor }),
    on(Elasticsearch, {
      when: anyOf(
        generationChanged,
        annotationsChanged,
        (before, after) => before.status?.version !== after.status?.version,
      ),
      map: keysFor,
    }),
  ],
  reconcile,
  finalize: (kibana, ctx) =>
    deletePublicSecrets(kibana, [`${kibana.metadata.name}-kb-http-certs-public`], ctx),
});

async function reconcile(stored: Stored<Kibana>, ctx: Context): Promise<Result<Kibana>> {
  const kibana = normalized(stored);
  const {
    metadata: { name, namespace, annotations },
    spec,
  } = kibana;
  if (annotations?.[`${ECK}managed`] === 'false' || annotations?.[`${ECK}pause-orchestration`] === 'true')
    return { conditions: [{ type: 'Ready', status: 'Unknown', reason: 'Paused' }] };
  const labels = kibanaLabels(name);
  const pods = await ctx.list(OurPod, { namespace, selector: { matchLabels: labels } });
  // A version whose Pods never started, as with a mistyped image, has migrated nothing.
  const versions = pods
    .filter((pod) => hasStarted(pod, CONTAINER))
    .flatMap(({ metadata }) => metadata.labels?.[VERSION_LABEL] ?? [])
    .sort(compareVersions);
  const refusals = problemsOf(kibana, [...versions, kibana.status?.version]);
  if (refusals.length > 0) throw new TerminalError(refusals.map(describeProblem).join('; '));

  const prefix = `${name}-kb-http`;
  const service = serviceOf(prefix, labels, { name: schemeOf(spec.http), port: PORT }, spec.http?.service);
  await applyService(kibana, Service, service, CONTROLLER, ctx);
  const { cert, problems, requeueAfter } = await applyHttpCertificates(
    { resource: kibana, prefix, labels },
    spec.http,
    [],
    ctx,
  );
  const association = await associate(kibana, ctx);
  const login = association?.status === 'Established' ? association : undefined;
  await recordAssociation(stored, login, ctx);

  let deployment = await ctx.get(OurDeployment, `${name}-kb`);
  const isOther = (pod?: { metadata?: { labels?: Texts } }): boolean =>
    pod?.metadata?.labels?.[VERSION_LABEL] !== spec.version;
  const isNewVersion = isOther(deployment?.spec?.template);
  const hold =
    association?.status === 'Established'
      ? isNewVersion && versionObstacle(spec.version, association)
      : association;
  if (!hold) {
    const secure = await readSecureSettings(spec.secureSettings, ctx);
    const keystore = await applySecureSettings({ name: `${name}-kb-secure-settings`, labels }, secure, ctx);
    const config = await applyConfig(kibana, settingsOf(kibana, login), ctx);
    const isUpgrade = (!!deployment && isNewVersion) || pods.some(isOther);
    deployment = await applyDeployment(
      deployment,
      deploymentOf(kibana, { config, cert, login, keystore, isUpgrade }),
      ctx,
    );
  } else if (deployment) deployment = await ctx.patch(deployment, { spec: { replicas: spec.count ?? 0 } });

  const { replicas = 0, readyReplicas = 0, conditions = [] } = deployment?.status ?? {};
  const isAvailable =
    readyReplicas > 0 && conditions.some(({ type, status }) => type === 'Available' && status === 'True');
  const status = {
    health: isAvailable ? ('green' as const) : ('red' as const),
    availableNodes: readyReplicas,
    count: replicas,
    selector: Object.entries(labels)
      .map((label) => label.join('='))
      .join(),
    version: versions[0] ?? kibana.status?.version,
    associationStatus: association?.status,
    elasticsearchAssociationStatus: association?.status,
  };
  const obstacle = problems[0]
    ? { reason: 'BadCertificate', message: problems[0] }
    : hold || rolloutObstacle(deployment!, pods);
  return { status, conditions: obstacle ? conditionsFor(obstacle) : [], requeueAfter };
}

function conditionsFor({ reason, message }: Obstacle): ConditionInput[] {
  const type = reason === 'Progressing' ? 'Reconciling' : 'Stalled';
  return [
    { type: 'Ready', status: false, reason, message },
    { type, status: true, reason, message },
  ];
}

function versionObstacle(version: string, cluster: Login): Obstacle | undefined {
  const minor = partsOfVersion(version).slice(0, 2).join('.');
  if (cluster.version && compareVersions(cluster.version, minor) >= 0) return undefined;
  return { reason: 'Progressing', message: `Waiting for every Elasticsearch node to run ${minor} or later` };
}

function rolloutObstacle(
  { metadata, spec, status = {} }: Stored<Deployment>,
  pods: Pod[],
): Obstacle | undefined {
  const counts = [status.replicas, status.updatedReplicas, status.readyReplicas];
  const isSeen = status.observedGeneration === metadata.generation;
  if (isSeen && counts.every((count = 0) => count === spec?.replicas)) return undefined;
  const failure = status.conditions?.find(
    ({ type, reason }) => type === 'ReplicaFailure' || reason === 'ProgressDeadlineExceeded',
  );
  if (isSeen && failure) return { reason: 'RolloutFailed', message: failure.message ?? '' };
  const pod = pods.find(faultOf);
  if (pod) return { reason: 'PodFailing', message: `The Pod ${pod.metadata.name} is in ${faultOf(pod)}` };
  return {
    reason: 'Progressing',
    message: `${status.readyReplicas ?? 0} of ${spec?.replicas} Pods are ready`,
  };
}

/**
 * Gives the text of kibana.yml. Its keys are also in a second Secret, so that either restores the other.
 * That one wins, since it is what users restore from a backup.
 */
async function applyConfig(kibana: Stored<Kibana>, settings: Settings, ctx: Context): Promise<string> {
  const labels = kibanaLabels(kibana.metadata.name);
  const [name, spareName] = [
    `${kibana.metadata.name}-kb-config`,
    `${kibana.metadata.name}-kb-encryption-keys`,
  ];
  const [current, spare] = await Promise.all([ctx.get(Secret, name), ctx.get(Secret, spareName)]);
  const file = parseDocument(textsOf(current)['kibana.yml'] ?? '');
  if (file.errors.length > 0 && !spare)
    throw new Error(`The Secret ${name} has a kibana.yml that is not YAML, and may hold the encryption keys`);
  const written = file.errors.length > 0 ? {} : flatten((file.toJS() ?? {}) as Settings);
  const keys: Texts = {};
  for (const key of KEYS)
    keys[key] =
      [settings[key], textsOf(spare)[key], written[key]].find((value) => typeof value === 'string') ||
      randomText(64);
  const config = settingsFile({ ...settings, ...keys });
  await saveSecret(ctx, kibana, spare, { name: spareName, labels, data: keys });
  await saveSecret(ctx, kibana, current, { name, labels, data: { 'kibana.yml': config } });
  return config;
}

/** The selector cannot change, so one that ECK chose stays. */
async function applyDeployment(
  current: Stored<Deployment> | undefined,
  desired: Deployment,
  ctx: Context,
): Promise<Stored<Deployment>> {
  if (current) {
    desired.spec!.selector = current.spec!.selector;
    Object.assign(desired.spec!.template.metadata!.labels!, current.spec!.selector.matchLabels);
    await inheritFields(OurDeployment, current, CONTROLLER, ctx);
  }
  return ctx.apply(desired);
}
