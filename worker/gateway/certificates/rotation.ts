import { X509Certificate } from 'node:crypto';
import { anchorsOf, BACKDATE_MS, bundleOf, certificatesIn, expiryOf, type Pair, pairProblem } from './pem.ts';

const LONGEST_STAGE_MS = 3_600_000;
const MOST_HOSTS = 8;

/** All that replicas share about their certificate. Any of them may take the next step. */
export interface Rotation {
  current: Pair;
  /** Not served until every API server has had time to learn its CA. */
  next?: Pair;
  bundle: string[];
  /** When `next` becomes current or, without one, when the other CAs leave the bundle. */
  stepAt?: number;
  /** An administrator has asked for a new certificate. */
  requested?: boolean;
}

export interface Policy {
  host: string;
  /** Of a new certificate, in milliseconds. */
  validity: number;
}

export interface Step {
  rotation: Rotation;
  /** For the log. */
  event?: string;
}

/** A new pair at once, for when there is none to serve. Other replicas may still serve one from a `trusted` CA. */
export async function startOver(policy: Policy, trusted: string[], previous: Pair): Promise<Rotation> {
  // While an address changes, replicas with the old one and the new one must be content with the same certificate.
  const hosts = [...new Set([policy.host, ...hostsOf(previous)])].slice(0, MOST_HOSTS);
  const { ca, ...current } = await issue(hosts, policy.validity);
  return { current, bundle: bundleOf([...trusted, ca]) };
}

/** The step that is due, if any. `isPublished` says that every API server has been given the bundle. */
export async function advance(
  rotation: Rotation,
  policy: Policy,
  isPublished: boolean,
): Promise<Step | undefined> {
  const { current, next, bundle, stepAt, requested } = rotation;
  const now = Date.now();
  const stage = Math.min(policy.validity / 8, LONGEST_STAGE_MS);

  // A retirement in progress comes first, or slow steps would leave every old CA trusted until it expires.
  const isDue = requested || (stepAt === undefined && now >= renewalOf(rotation, policy));
  if (next ? pairProblem(next, policy.host, bundle) : isDue) {
    const hosts = [...new Set([policy.host, ...(next ? hostsOf(next) : [])])].slice(0, MOST_HOSTS);
    const { ca, ...issued } = await issue(hosts, policy.validity);
    return {
      rotation: { current, next: issued, bundle: bundleOf([...bundle, ca]) },
      event: 'Publishing the next webhook CA',
    };
  }
  const needed = anchorsOf(current.cert, bundle);
  if (!next && needed.length === bundle.length) return stepAt ? { rotation: { current, bundle } } : undefined;
  if (!isPublished) return undefined;
  // The wait counts from publication, however long that took.
  if (stepAt === undefined) return { rotation: { ...rotation, stepAt: now + (next ? stage : 2 * stage) } };
  if (now < stepAt) return undefined;
  if (next)
    return { rotation: { current: next, bundle }, event: 'Switching to the next webhook certificate' };
  return { rotation: { current, bundle: needed }, event: 'Retiring the old webhook CA' };
}

/** When `advance` may next have something to do. */
export function dueAt(rotation: Rotation, policy: Policy): number {
  const { current, next, stepAt } = rotation;
  return Math.min(stepAt ?? (next ? Infinity : renewalOf(rotation, policy)), expiryOf(current.cert));
}

/** Halfway through a lifetime, which leaves months to notice a rotation that is stuck. */
function renewalOf({ current }: Rotation, { validity }: Policy): number {
  const { validFrom, validTo } = new X509Certificate(current.cert);
  const lifetime = Date.parse(validTo) - Date.parse(validFrom) - BACKDATE_MS;
  return Date.parse(validTo) - lifetime + Math.min(lifetime, validity) / 2;
}

function hostsOf({ cert }: Pair): string[] {
  const names = certificatesIn(cert).map((pem) => new X509Certificate(pem).subjectAltName)[0] ?? '';
  return [...names.matchAll(/(?:DNS|IP Address):([\w.:-]+)/g)].map(([, host = '']) => host);
}

/** The library is large, and most starts find a certificate waiting. */
async function issue(hosts: string[], validity: number): Promise<Pair & { ca: string }> {
  return (await import('./issue.ts')).issue(hosts, validity);
}
