import { type KubeObject, matchesGlob } from 'longshore';
import type { Check } from './check.ts';
import { appliesTo } from './evaluate.ts';
import { canonicalId } from './ids.ts';

export const EXEMPT_ANNOTATION = 'longshore.dev/audit-exempt';
/** Stands for every check, where an ID is expected. */
export const ALL = 'ALL';

/**
 * An exemption from the settings. Its first three fields are patterns, and the namespace is empty for a cluster-scoped
 * object.
 */
export interface Exemption {
  namespace: string;
  kind: string;
  name: string;
  checks: string[];
}

export interface ExemptionRules {
  exemptions: Exemption[];
  /** Patterns for the namespaces in which the annotation counts. */
  selfExempt: string[];
}

/** Reads `[NAMESPACE/]KIND/NAME[=ID+ID]`. */
export function parseExemption(entry: string): Exemption {
  const [, namespace = '', kind, name, ids = ALL] =
    /^(?:([a-z\d*?-]+)\/)?([A-Z*][A-Za-z\d*]*)\/([^/=]+)(?:=([\w.-]+(?:\+[\w.-]+)*))?$/.exec(entry) ?? [];
  if (kind && name) return { namespace, kind, name, checks: ids.split('+').map(canonicalId) };
  throw new Error(
    `has ${JSON.stringify(entry)}. Write it like shop/Deployment/web, ClusterRole/system:* or shop/*/*=KSV001+KSV012`,
  );
}

function covers(exemption: Exemption, { kind, metadata: { name, namespace = '' } }: KubeObject): boolean {
  return (
    Boolean(exemption.namespace) === Boolean(namespace) &&
    matchesGlob(exemption.namespace, namespace) &&
    matchesGlob(exemption.kind, kind) &&
    matchesGlob(exemption.name, name)
  );
}

/** The IDs of the checks that an object is exempt from, and whether its own annotation was ignored. */
export function exemptionsOf(
  { exemptions, selfExempt }: ExemptionRules,
  object: KubeObject,
  deployment?: KubeObject,
): { ids: Set<string>; isRefused: boolean } {
  const granted = exemptions.filter((one) => covers(one, object) || (deployment && covers(one, deployment)));
  // The Deployment's annotation counts, since Kubernetes copies annotations to a ReplicaSet but never removes them
  // there.
  const { annotations, namespace = '' } = (deployment ?? object).metadata;
  const asked = annotations?.[EXEMPT_ANNOTATION]?.split(/[\s,]+/).filter(Boolean) ?? [];
  const mayAsk = selfExempt.some((pattern) => matchesGlob(pattern, namespace));
  return {
    ids: new Set([...granted.flatMap(({ checks }) => checks), ...(mayAsk ? asked.map(canonicalId) : [])]),
    isRefused: asked.length > 0 && !mayAsk,
  };
}

/** Of the checks for an object's kind, those that it gets and those that it is spared. */
export function checksFor(
  rules: ExemptionRules & { checks: Check[] },
  object: KubeObject,
  deployment?: KubeObject,
): { checks: Check[]; spared: Check[]; isRefused: boolean } {
  const { ids, isRefused } = exemptionsOf(rules, object, deployment);
  const applicable = rules.checks.filter((check) => appliesTo(check, object));
  const spared = applicable.filter(({ id }) => ids.size > 0 && (ids.has(ALL) || ids.has(canonicalId(id))));
  return { checks: applicable.filter((check) => !spared.includes(check)), spared, isRefused };
}
