// Why an Elasticsearch is refused. `problemsOf` is the one judge: admission gives it what the stored object says is
// running, and the reconcile what it finds in the cluster.
import { type FieldProblem, isDnsLabel, type KubeObject } from 'longshore';
import {
  describeProblem,
  httpProblems,
  nameProblems,
  normalized,
  podTemplateProblems,
  problemAt,
  shapeProblems,
  unsupported,
} from './checks.ts';
import { claimEditProblem, claimsOf } from './claims.ts';
import { CONTAINER, DATA_VOLUME, ECK, HOME, nameOf } from './names.ts';
import {
  type ClaimTemplate,
  elasticsearchSpec,
  type ElasticsearchSpec,
  type ElasticsearchStatus,
  type NodeSet,
} from './schema.ts';
import { isSingleNode, ROLES, rolesOf, settingEntries } from './settings.ts';
import { upgradeProblem, versionProblem } from './version.ts';

type Cluster = KubeObject & { spec: ElasticsearchSpec; status?: ElasticsearchStatus };

export interface Running {
  /** The versions that have written to the volumes, or may have. */
  versions: string[];
  /** The claim templates of each StatefulSet, by its name. */
  claims: Map<string, ClaimTemplate[]>;
  /** The claims are as the API server has them, with whatever a mutating webhook has added. */
  isObserved?: boolean;
  /** The Pods of sets that are being removed. Only admission gives them: a refused spec would stop the removal. */
  leaving?: string[];
}

const MAX_NODES = 1000;
/** A Pod's revision label has 63 characters for its StatefulSet's name, a hyphen and a hash of ten. */
const MAX_SET_NAME = 52;
/** A set's headless Service has the set's name, which these Services have taken. */
const SERVICES = ['http', 'internal-http', 'transport'];
const REFUSED_ANNOTATIONS = [
  'downward-node-labels',
  'suspend',
  'disable-upgrade-predicates',
  'disable-downgrade-validation',
  'file-based-secure-settings',
].map((name) => ECK + name);
const RESERVED_SETTINGS = [
  /^cluster\.(name|initial_master_nodes)$/,
  /^(node\.name|discovery\.seed_(hosts|providers)|network\.(publish_)?host|path\.(data|logs))$/,
  /^xpack\.security\.(enabled|authc\.reserved_realm\.enabled|(http|transport)\.ssl\.enabled)$/,
];
const LEGACY_ROLE = /^node\.(master|data|ingest|ml|transform|voting_only|remote_cluster_client)$/;

export function problemsOf(es: Cluster, running?: Running): FieldProblem[] {
  const { metadata, spec } = normalized(es);
  const misfits = shapeProblems(elasticsearchSpec, spec, 'spec');
  if (misfits.length > 0) return misfits;
  const { version, nodeSets } = spec;
  const upgrades = (running?.versions ?? []).map((from) => upgradeProblem(from, version));
  const used = nodeSets.filter(({ count }) => count);
  const hasMaster = used
    .map(rolesOf)
    .some((each) => each.includes('master') && !each.includes('voting_only'));
  const nodes = used.reduce((sum, { count }) => sum + count!, 0);
  const annotations = REFUSED_ANNOTATIONS.filter((name) => metadata.annotations?.[name] !== 'false').map(
    (name): [string, unknown] => [`metadata.annotations[${name}]`, metadata.annotations?.[name]],
  );
  return [
    ...nameProblems(metadata.name),
    ...unsupported({
      ...Object.fromEntries(annotations),
      'spec.remoteClusters': spec.remoteClusters,
      'spec.remoteClusterServer': spec.remoteClusterServer,
      'spec.monitoring': spec.monitoring,
      'spec.transport.tls': spec.transport?.tls,
    }),
    ...httpProblems(spec.http),
    ...problemAt('spec.version', versionProblem(version) ?? upgrades.find(Boolean)),
    ...problemAt('spec.nodeSets', nodes > MAX_NODES && `has more than ${MAX_NODES} nodes`),
    ...problemAt('spec.nodeSets', !hasMaster && 'needs a node with the role master that is not voting_only'),
    ...problemAt(
      'spec.nodeSets',
      used.some(isSingleNode) && nodes > 1 && 'with discovery.type single-node, there must be one node',
    ),
    ...nodeSets.flatMap((set, index) => {
      const field = `spec.nodeSets[${index}]`;
      const name = nameOf(metadata.name, set.name);
      const isRepeat = nodeSets.findIndex((other) => other.name === set.name) < index;
      const template = podTemplateProblems(set.podTemplate, `${field}.podTemplate`);
      return [
        ...problemAt(
          `${field}.name`,
          isRepeat ? `${set.name} is used twice` : nameProblem(set, name, running),
        ),
        // Even an empty one switches the feature on.
        ...unsupported({ [`${field}.zoneAwareness`]: set.zoneAwareness !== undefined }),
        ...configProblems(set, `${field}.config`),
        ...(template.length > 0 ? template : podProblems(set, field, name, running)),
      ];
    }),
  ];
}

function nameProblem({ name }: NodeSet, statefulSet: string, running?: Running): string | undefined {
  if (!isDnsLabel(name)) return 'must be lower-case letters, digits and inner hyphens';
  if (SERVICES.includes(name)) return `${statefulSet} is the name of one of the cluster's Services`;
  if (statefulSet.length > MAX_SET_NAME) return `${statefulSet} is longer than ${MAX_SET_NAME} characters`;
  const isTaken = running?.leaving?.includes(`${statefulSet}-0`);
  return isTaken ? `${name} is still being removed. Wait for that, or choose another name` : undefined;
}

function settingProblem(name: string): string | undefined {
  if (LEGACY_ROLE.test(name)) return `${name} was removed in Elasticsearch 8. Use node.roles`;
  return RESERVED_SETTINGS.some((each) => each.test(name)) ? `${name} is set by Longshore` : undefined;
}

function configProblems(set: NodeSet, field: string): FieldProblem[] {
  const names = settingEntries(set.config).map(([name]) => name);
  return [
    ...names.map((name, at) => (names.indexOf(name) < at ? `${name} is set twice` : settingProblem(name))),
    ...rolesOf(set).map((role) => !ROLES.includes(role) && `node.roles has the unknown role ${role}`),
  ].flatMap((message) => problemAt(field, message));
}

function podProblems(set: NodeSet, field: string, statefulSet: string, running?: Running): FieldProblem[] {
  const { containers = [], initContainers = [], volumes = [] } = set.podTemplate?.spec ?? {};
  const main = containers.find(({ name }) => name === CONTAINER);
  const [before, claims] = [running?.claims.get(statefulSet), claimsOf(set)];
  const names = claims.map(({ metadata }) => metadata.name);
  const mounts = [...containers, ...initContainers].flatMap(({ volumeMounts = [] }) => volumeMounts);
  const isUnused = (name: string): boolean => !mounts.some((mount) => mount.name === name);
  const hasData =
    [...names, ...volumes.map(({ name }) => name)].includes(DATA_VOLUME) ||
    main?.volumeMounts?.some(({ mountPath }) => mountPath.replace(/\/$/, '') === `${HOME}/data`);
  const ofClaims = [
    !hasData && `name a claim ${DATA_VOLUME}, or mount one at ${HOME}/data`,
    ...names.map((name) => !names.includes(DATA_VOLUME) && isUnused(name) && `${name} is not mounted`),
    ...names.map((name, at) => names.indexOf(name) < at && `${name} is used twice`),
    ...claims.map(
      ({ metadata, spec }) => !spec.resources?.requests?.storage && `${metadata.name} has no size`,
    ),
    before && claimEditProblem(before, claims, running?.isObserved),
  ];
  // The image takes `node.name` and `ES_SETTING_NODE_NAME` for settings, which then override the file's.
  const ofVariables = (main?.env ?? []).map(({ name }) => {
    const encoded = /^ES_SETTING_(.+)/.exec(name)?.[1];
    const setting = encoded?.toLowerCase().replaceAll('_', '.').replaceAll('..', '_') ?? name;
    const isRead = ['node.roles', 'discovery.type'].includes(setting);
    return isRead ? `${setting} belongs in config, and not in env` : settingProblem(setting);
  });
  return [
    ...ofClaims.flatMap((message) => problemAt(`${field}.volumeClaimTemplates`, message)),
    ...ofVariables.flatMap((message) => problemAt(`${field}.podTemplate`, message)),
  ];
}

/** Refuses the problems that a write adds, and warns of the others, so that a flawed object can be paused or mended. */
export function admissionProblems(
  es: Cluster,
  ctx: { old: Cluster | undefined; warn(message: string): void },
): FieldProblem[] {
  if (!ctx.old) return problemsOf(es);
  const { metadata, spec, status } = normalized(ctx.old);
  const running: Running = { versions: status?.version ? [status.version] : [], claims: new Map() };
  const known = problemsOf(ctx.old, running).map(describeProblem);
  // A spec that is refused or stalled may never have run, so whether it can be taken back is left to the reconcile.
  if (known.length === 0 && status?.phase !== 'Invalid' && status?.phase !== 'Stalled') {
    running.versions.push(spec.version);
    for (const set of spec.nodeSets) running.claims.set(nameOf(metadata.name, set.name), claimsOf(set));
  }
  // Bringing a set back is the way out of a removal that has stalled.
  running.leaving = (status?.inProgressOperations?.downscale.nodes ?? [])
    .filter(({ shutdownStatus }) => status?.phase !== 'Stalled' && shutdownStatus !== 'STALLED')
    .map(({ name }) => name)
    .filter((pod) => !spec.nodeSets?.some(({ name }) => pod === `${nameOf(metadata.name, name)}-0`));
  for (const problem of known) ctx.warn(`The stored object has a problem: ${problem}`);
  return problemsOf(es, running).filter((problem) => !known.includes(describeProblem(problem)));
}
