// Elasticsearch's API: reading the cluster, and the steps that change it.
//
// Users set the same settings that orchestration does. So what is ours is noted under `cluster.metadata.longshore`, in
// the same request as the setting itself, and only that is ever taken back.
import { abridged, type ServiceClient, ServiceUnavailableError } from 'longshore';
import type { Cluster, Copy } from './observation.ts';
import type { ClusterStep, Step } from './plan.ts';

const EXCLUDE = 'cluster.routing.allocation.exclude._name';
const ENABLE = 'cluster.routing.allocation.enable';
const NOTE = 'cluster.metadata.longshore.';
const DRAINED = `${NOTE}drained`;
const RETIRING = `${NOTE}retiring`;
const RESTARTING = `${NOTE}restarting`;
const PAUSED_AT = `${NOTE}paused_at`;
/** The value of ENABLE before the pause, or `unset`. */
const PAUSED_FROM = `${NOTE}paused_from`;

const LAYERS = ['persistent', 'transient'] as const;
const SETTINGS = '/_cluster/settings?flat_settings=true&master_timeout=5s';
const VOTING = '/_cluster/voting_config_exclusions';
const STATE_FIELDS = [
  'cluster_uuid,blocks.global,nodes.*.name,nodes.*.roles,metadata.cluster_coordination',
  ...['state', 'primary', 'node', 'index', 'shard'].map((field) => `routing_nodes.**.${field}`),
];
const STATE = `/_cluster/state/blocks,nodes,metadata,routing_nodes?master_timeout=5s&filter_path=${STATE_FIELDS.join()}`;
const NOT_RECOVERED_BLOCK = '1';

type Layer = (typeof LAYERS)[number];
type Settings = Record<Layer, Record<string, string | string[] | null | undefined>>;
type Routing = Pick<Copy, 'state'> & { primary: boolean; node: string | null; index: string; shard: number };

interface State {
  cluster_uuid: string;
  blocks?: { global?: Record<string, unknown> };
  nodes: Record<string, { name: string; roles?: string[] }>;
  metadata: {
    cluster_coordination: {
      last_committed_config: string[];
      last_accepted_config: string[];
      voting_config_exclusions?: { node_name: string }[];
    };
  };
  routing_nodes?: { unassigned?: Routing[]; nodes?: Record<string, Routing[]> };
}

interface Health {
  status: Cluster['health'];
  active_shards: number;
  number_of_in_flight_fetch: number;
  delayed_unassigned_shards: number;
}

/** Elasticsearch has answered with an error. */
class RefusedError extends Error {}

const isUnanswered = (error: unknown): error is Error =>
  error instanceof RefusedError || error instanceof ServiceUnavailableError;
const listOf = (value: Settings[Layer][string]): string[] =>
  String(value ?? '')
    .split(/\s*,\s*/)
    .filter(Boolean);
/** A transient setting hides a persistent one. */
const layerOf = (settings: Settings, name: string): Layer =>
  name in settings.transient ? 'transient' : 'persistent';

async function call<T>(
  client: ServiceClient,
  method: 'GET' | 'PUT' | 'POST' | 'DELETE',
  path: string,
  body?: object,
): Promise<T> {
  const { status, text } = await client.request(method, path, { body, maxBytes: 64 * 2 ** 20 });
  if (status === 200) return JSON.parse(text || '{}') as T;
  if (text.includes('master_not_discovered_exception')) throw new RefusedError('the cluster has no master');
  const reason = /"reason":"((?:[^"\\]|\\.)*)"/.exec(text)?.[1] ?? text;
  throw new RefusedError(`${method} ${path.split('?')[0]} gave ${status}: ${abridged(reason, 300)}`);
}

/** Resolves to the reason if no master answers. */
export async function readCluster(client: ServiceClient, now: number): Promise<Cluster | string> {
  try {
    // The settings come first: a node is known to stay empty only if it was excluded before it was seen empty.
    const settings = await call<Settings>(client, 'GET', SETTINGS);
    const state = await call<State>(client, 'GET', STATE);
    const health = await call<Health>(client, 'GET', '/_cluster/health?master_timeout=5s');
    // Until then the routing table is empty, and so every node looks it.
    if (state.blocks?.global?.[NOT_RECOVERED_BLOCK] || state.cluster_uuid === '_na_')
      return 'the cluster has not recovered its state';
    if (health.active_shards > 0 && !state.routing_nodes) return 'the cluster has not listed its shards';
    return clusterOf(settings, state, health, now);
  } catch (error) {
    if (isUnanswered(error)) return error.message;
    throw error;
  }
}

function clusterOf(settings: Settings, state: State, health: Health, now: number): Cluster {
  const nameOf = (id: string): string => state.nodes[id]?.name ?? id;
  const { unassigned = [], nodes = {} } = state.routing_nodes ?? {};
  const copies = [...unassigned, ...Object.values(nodes).flat()].map((routing): Copy => ({
    shard: `${routing.index}[${routing.shard}]`,
    isPrimary: routing.primary,
    state: routing.state,
    node: routing.node ? nameOf(routing.node) : undefined,
  }));
  const voting = state.metadata.cluster_coordination;
  const { persistent } = settings;
  return {
    uuid: state.cluster_uuid,
    health: health.status,
    members: Object.values(state.nodes).map(({ name, roles = [] }) => ({ name, roles })),
    voters: [...new Set([...voting.last_committed_config, ...voting.last_accepted_config])].map(nameOf),
    votingExclusions: (voting.voting_config_exclusions ?? []).map((exclusion) => exclusion.node_name),
    allocationExclusions: listOf(settings[layerOf(settings, EXCLUDE)][EXCLUDE]),
    copies,
    isMoving:
      copies.some((copy) => copy.state === 'INITIALIZING') ||
      health.number_of_in_flight_fetch + health.delayed_unassigned_shards > 0,
    ours: {
      drained: LAYERS.flatMap((layer) => listOf(settings[layer][DRAINED])),
      retiring: listOf(persistent[RETIRING])[0],
      restarting: listOf(persistent[RESTARTING]),
      pausedMs: now - (Date.parse(String(persistent[PAUSED_AT])) || 0),
    },
  };
}

/** The change of settings that a step needs. */
function settingsFor(step: ClusterStep, current: Settings, now: number): Settings {
  const change: Settings = { persistent: {}, transient: {} };
  const { persistent } = change;
  if (step.do === 'retire') persistent[RETIRING] = step.name;
  if (step.do === 'forgetRetired') persistent[RETIRING] = null;
  if (step.do === 'pauseAllocation') {
    Object.assign(persistent, { [RESTARTING]: step.nodes.join(), [PAUSED_AT]: new Date(now).toISOString() });
    const layer = layerOf(current, ENABLE);
    const before = String(current[layer][ENABLE] ?? 'unset');
    // Any other value is the user's own limit, and at least as strict.
    if (/^(all|unset)$/i.test(before))
      Object.assign(change[layer], { [ENABLE]: 'primaries', [PAUSED_FROM]: before });
  }
  if (step.do === 'resumeAllocation') Object.assign(persistent, { [RESTARTING]: null, [PAUSED_AT]: null });
  for (const layer of LAYERS) {
    const {
      [EXCLUDE]: excluded,
      [DRAINED]: drained,
      [ENABLE]: enabled,
      [PAUSED_FROM]: before,
    } = current[layer];
    if (step.do === 'resumeAllocation' && before) {
      change[layer][PAUSED_FROM] = null;
      if (enabled === 'primaries') change[layer][ENABLE] = before === 'unset' ? null : before;
    }
    const isInForce = layer === layerOf(current, EXCLUDE);
    if (step.do === 'drain' && (isInForce || drained)) {
      const theirs = listOf(excluded).filter((name) => !listOf(drained).includes(name));
      const ours = isInForce ? step.nodes.filter((name) => !theirs.includes(name)) : [];
      change[layer][EXCLUDE] = [...theirs, ...ours].join() || null;
      change[layer][DRAINED] = ours.join() || null;
    }
  }
  return change;
}

export async function changeCluster(client: ServiceClient, step: ClusterStep, now: number): Promise<void> {
  if (step.do === 'clearVotingExclusions') return call(client, 'DELETE', `${VOTING}?wait_for_removal=false`);
  if (step.do === 'pauseAllocation') {
    // A flush only shortens the recovery, and fails or takes long on a busy cluster.
    await call(client, 'POST', '/_flush').catch(
      (error: unknown) => isUnanswered(error) || Promise.reject(error),
    );
  }
  // There is no conditional update, so the user's values are read as late as can be.
  await call(client, 'PUT', SETTINGS, settingsFor(step, await call(client, 'GET', SETTINGS), now));
  if (step.do === 'retire') await call(client, 'POST', `${VOTING}?node_names=${step.name}&timeout=20s`);
}

const STEPS = [
  'drain',
  'pauseAllocation',
  'resumeAllocation',
  'retire',
  'clearVotingExclusions',
  'forgetRetired',
];

export const isClusterStep = (step: Step): step is ClusterStep => STEPS.includes(step.do);
