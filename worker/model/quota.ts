// How much of the shared Redis a tenant's cluster may use, alone and together with the tenant's other clusters. The
// defaults follow Redis's `maxmemory`, since a quota above it would protect nobody.
import { quote, refuse } from '../sdk/parsers.ts';
import { type ClusterRef, refText } from './cluster.ts';

export const RESOURCES = ['bytes', 'keys', 'withheld'] as const;
export type QuotaResource = (typeof RESOURCES)[number];

/** Bytes of Redis, keys that are not idle, and keys with writes that observe mode has withheld. */
export type Amounts = Record<QuotaResource, number>;

export interface Quota {
  cluster: Amounts;
  tenant: Amounts;
}

// The operator's figures by scope: `*` or `TENANT` for tenants, and `*/*`, `TENANT/*` or `TENANT/NAME` for clusters.
export type QuotaRules = ReadonlyMap<string, Partial<Amounts>>;

/** A cluster's use of its quota, as its watcher last saw it. */
export type QuotaUsage = Record<keyof Quota, { used: Amounts; limit: Amounts }>;

const UNITS = { '': 1, Ki: 2 ** 10, Mi: 2 ** 20, Gi: 2 ** 30, Ti: 2 ** 40 };
/** Stands in for the `maxmemory` of a Redis that has none, or hides it. */
const ASSUMED_REDIS_BYTES = 4 * UNITS.Gi;
const UNLIMITED = amountsOf(() => Number.MAX_SAFE_INTEGER);
const NOUNS = { bytes: 'of Redis', keys: 'keys in its queues', withheld: 'keys with withheld writes' };

export function amountsOf(amount: (resource: QuotaResource) => number): Amounts {
  return { bytes: amount('bytes'), keys: amount('keys'), withheld: amount('withheld') };
}

/** The clusters of the system namespace are the operator's own, and have a quota only if a rule names them. */
export function hasQuota(ref: ClusterRef, rules: QuotaRules, systemNamespace: string): boolean {
  const scopes = [ref.tenant, `${ref.tenant}/*`, refText(ref)];
  return ref.tenant !== systemNamespace || scopes.some((scope) => rules.has(scope));
}

/** The narrowest rule wins for each resource. `tenants` are the only namespaces that may have clusters, if that is limited. */
export function quotaOf(
  ref: ClusterRef,
  rules: QuotaRules,
  systemNamespace: string,
  redisBytes = ASSUMED_REDIS_BYTES,
  tenants?: readonly string[],
): Quota {
  const factor = isAlone(ref, systemNamespace, tenants) ? 2 : 1;
  const share = (fraction: number): number => Math.floor(redisBytes * fraction * factor);
  const general: Quota =
    ref.tenant === systemNamespace
      ? { cluster: UNLIMITED, tenant: UNLIMITED }
      : {
          cluster: { bytes: share(0.25), keys: 1e6, withheld: 250_000, ...rules.get('*/*') },
          tenant: { bytes: share(0.4), keys: 4e6, withheld: 1e6, ...rules.get('*') },
        };
  return {
    cluster: { ...general.cluster, ...rules.get(`${ref.tenant}/*`), ...rules.get(refText(ref)) },
    tenant: { ...general.tenant, ...rules.get(ref.tenant) },
  };
}

/**
 * The bytes that the tenants have in common, if this one goes by the default. It gets at most half of what the others
 * leave of them, so that any number of tenants stay within Redis, and large ones leave room for a small one.
 */
export function commonBytesOf(
  ref: ClusterRef,
  rules: QuotaRules,
  systemNamespace: string,
  allRedisBytes: number,
  tenants?: readonly string[],
): number | undefined {
  const isRuled = ['*', ref.tenant].some((scope) => rules.get(scope)?.bytes);
  if (isRuled || ref.tenant === systemNamespace || isAlone(ref, systemNamespace, tenants)) return undefined;
  return Math.floor(allRedisBytes * 0.8);
}

/** An only tenant, such as Argo CD's namespace, leaves room for nobody but the operator's own clusters. */
function isAlone(ref: ClusterRef, systemNamespace: string, tenants: readonly string[] | undefined): boolean {
  return tenants?.every((tenant) => tenant === ref.tenant || tenant === systemNamespace) ?? false;
}

/** Reads `SCOPE:RESOURCE=AMOUNT,…;…`. A context's name may have a colon, so the last one ends the scope. */
export function parseQuotaRules(text: string): QuotaRules {
  const rules = new Map<string, Partial<Amounts>>();
  for (const rule of text.split(/[;\n]/).filter((each) => each.trim())) {
    const [, scope, figures] =
      /^\s*(\*|\*\/\*|[a-z0-9-]+(?:\/\*|\/[^\s*]+)?)\s*:([^:]+)$/.exec(rule) ??
      refuse('TENANT:FIGURES or TENANT/NAME:FIGURES, such as shop:bytes=1Gi or */*:keys=50000', rule.trim());
    if (rules.has(scope!)) throw new Error(`has two rules for ${quote(scope!)}`);
    rules.set(scope!, Object.fromEntries(figures!.split(',').map(parseFigure)));
  }
  return rules;
}

function parseFigure(text: string): [QuotaResource, number] {
  const [, resource, count, unit = ''] =
    /^(bytes|keys|withheld)\s*=\s*([1-9]\d*)([KMGT]i)?$/.exec(text.trim()) ?? [];
  const amount = Number(count) * UNITS[unit as keyof typeof UNITS];
  if (Number.isSafeInteger(amount)) return [resource as QuotaResource, amount];
  return refuse('bytes, keys or withheld with a whole number above 0, such as bytes=512Mi', text.trim());
}

export function amountText(resource: QuotaResource, amount: number): string {
  if (resource !== 'bytes') return String(amount);
  const [unit, size] = Object.entries(UNITS).findLast(([, size]) => size <= Math.max(amount, 1))!;
  return `${Number((amount / size).toFixed(1))} ${unit}B`;
}

/** Why a cluster is stopped, for its tenant to read. */
export function overQuotaProblem(quota: Quota, scope: keyof Quota, resource: QuotaResource): string {
  const whose = scope === 'cluster' ? 'the cluster needs' : "its tenant's clusters together need";
  return (
    `Stopped over quota: ${whose} more than ${amountText(resource, quota[scope][resource])} ${NOUNS[resource]}. ` +
    `It resumes once it needs less, or the operator raises the ${scope}'s "${resource}" in --quotas`
  );
}
