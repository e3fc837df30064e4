// How a cluster is reached and protected: its Services, the masters' addresses, and its disruption budget.
import { isIPv6 } from 'node:net';
import { ConfigMap, type Context, type Pod, PodDisruptionBudget, Service, type Stored } from 'longshore';
import { isBlank } from './checks.ts';
import {
  clusterLabels,
  HTTP_PORT,
  isChildOf,
  nameOf,
  roleLabel,
  SCHEME_LABEL,
  setLabels,
  TRANSPORT_PORT,
} from './names.ts';
import type { Elasticsearch } from './resource.ts';
import type { ServiceTemplate } from './schema.ts';
import { rolesOf, schemeOf, TIERS } from './settings.ts';
import { inheritFields } from './takeover.ts';

type Labels = Record<string, string>;

/** A Service for the Pods with these labels, unless the user's template says otherwise. */
export function serviceOf(
  name: string,
  labels: Labels,
  port: { name: string; port: number },
  { metadata, spec }: ServiceTemplate = {},
): Service {
  // ECK writes back an unset targetPort as 0, which the API server would replace at every apply.
  const ports = (spec?.ports?.length ? spec.ports : [{ ...port, targetPort: port.port }]).map((each) => ({
    protocol: 'TCP' as const,
    ...each,
    targetPort: each.targetPort || each.port,
  }));
  return Service.of({
    metadata: { name, labels: { ...metadata?.labels, ...labels }, annotations: metadata?.annotations },
    spec: { selector: labels, ...spec, ports },
  });
}

const isHeadless = ({ spec }: Service): boolean =>
  spec?.clusterIP === 'None' && (spec.type ?? 'ClusterIP') === 'ClusterIP';

/** Kubernetes lets no Service become headless or cease to be, so that takes a new one. */
export async function applyService(
  owner: Stored,
  kind: typeof Service,
  wanted: Service,
  controller: string,
  ctx: Context,
): Promise<void> {
  const current = await ctx.get(kind, wanted.metadata.name);
  if (current && isChildOf(owner, current)) {
    if (isHeadless(current) === isHeadless(wanted)) await inheritFields(kind, current, controller, ctx);
    else await ctx.delete(current);
  }
  await ctx.apply(wanted);
}

/** With `scheme`, the Service that Longshore calls selects only the Pods that speak it. */
export function servicesOf({ metadata: { name }, spec }: Elasticsearch, scheme?: string): Service[] {
  const labels = clusterLabels(name);
  const http = { name: schemeOf(spec.http), port: HTTP_PORT };
  const headless = { clusterIP: 'None', publishNotReadyAddresses: true };
  const { metadata, spec: given } = spec.transport?.service ?? {};
  const transport = { ...headless, ...(given?.type && { clusterIP: undefined }), ...given };
  return [
    serviceOf(nameOf(name, 'http'), labels, http, spec.http?.service),
    serviceOf(nameOf(name, 'internal-http'), labels, http, {
      spec: { selector: { ...labels, ...(scheme && { [SCHEME_LABEL]: scheme }) } },
    }),
    serviceOf(
      nameOf(name, 'transport'),
      labels,
      { name: 'tls-transport', port: TRANSPORT_PORT },
      { metadata, spec: transport },
    ),
    ...spec.nodeSets
      .map((set) => nameOf(name, set.name))
      .map((set) => serviceOf(set, setLabels(name, set), http, { spec: headless })),
  ];
}

export function seedsOf({ metadata: { name } }: Elasticsearch, pods: Pod[]): ConfigMap {
  const addresses = pods
    .filter(({ metadata }) => metadata.labels?.[roleLabel('master')] === 'true')
    .flatMap(({ status }) => status?.podIP ?? [])
    .map((ip) => `${isIPv6(ip) ? `[${ip}]` : ip}:${TRANSPORT_PORT}`);
  return ConfigMap.of({
    metadata: { name: nameOf(name, 'unicast-hosts'), labels: clusterLabels(name) },
    data: { 'unicast_hosts.txt': addresses.sort().join('\n') },
  });
}

/** `nodes` counts those that are leaving too. One may be evicted if the cluster can spare it, or never could. */
export function disruptionBudgetOf(
  { metadata, spec }: Elasticsearch,
  nodes: number,
  isGreen: boolean,
): PodDisruptionBudget | undefined {
  const given = spec.podDisruptionBudget;
  // A limit of zero is a value, though it counts as blank.
  const hasSpec = Object.keys(given?.spec ?? {}).length > 0;
  if (given && !hasSpec && isBlank(given)) return undefined;
  const countOf = (roles: string[]): number =>
    spec.nodeSets
      .filter((set) => rolesOf(set).some((role) => roles.includes(role)))
      .reduce((sum, { count = 0 }) => sum + count, 0);
  const hasSole = [['master'], TIERS, ['ingest']].some((roles) => countOf(roles) === 1);
  const minAvailable = nodes === 1 || (isGreen && !hasSole) ? nodes - 1 : nodes;
  const labels = clusterLabels(metadata.name);
  return PodDisruptionBudget.of({
    metadata: {
      name: nameOf(metadata.name, 'default'),
      labels: { ...given?.metadata?.labels, ...labels },
      annotations: given?.metadata?.annotations,
    },
    spec: { selector: { matchLabels: labels }, ...(hasSpec ? given!.spec : { minAvailable }) },
  });
}
