// A self-signed webhook certificate that replicas share through one Secret. Any replica may take the next step of a
// rotation, and writes are conditional, so one of them wins each step. No API server ever meets a certificate whose
// CA it does not trust:
//
//   1. Halfway through the lifetime, or on request, the `next` pair is issued and its CA joins the bundle.
//   2. One stage (or the policy's `notice`) after every registration holds that bundle, `next` becomes `current`.
//   3. Two stages later, when no replica serves the old pair, the old CA leaves the bundle.
//
// A stage is an eighth of the validity, and at most an hour.

import { randomBytes, X509Certificate } from 'node:crypto';
import type { Stored } from '../../../infra/kube/types.ts';
import type { Logger } from '../../../infra/telemetry/log.ts';
import type { Secret } from '../../sdk/builtin.ts';
import type { NamedObject } from '../named-object.ts';
import {
  anchorsOf,
  BACKDATE_MS,
  bundleOf,
  certificatesIn,
  expiryOf,
  hostsOf,
  issueCertificate,
  type KeyPair,
  pairProblem,
} from '../../sdk/certificates.ts';
import type { Certificates, CertificateSource, PublishedBundles } from './source.ts';

const STEP_ANNOTATION = 'longshore.dev/next-step';
const ROTATE_ANNOTATION = 'longshore.dev/rotate';
const LONGEST_STAGE_MS = 3_600_000;
const MOST_HOSTS = 8;

/** What the Secret holds. */
interface Rotation {
  current: KeyPair;
  /** Not served until every API server has had time to learn its CA. */
  next?: KeyPair;
  bundle: string[];
  /** When `next` becomes current or, without one, when the other CAs leave the bundle. */
  stepAt?: number;
  /** An administrator has asked for a new certificate. */
  requested?: boolean;
}

export interface IssuePolicy {
  host: string;
  /** Of a new certificate, in milliseconds. */
  validity: number;
  /** How long the next CA is published before it is used, in milliseconds. Default: one stage. */
  notice?: number;
  /** Whether the certificate may sign others, for more hosts. */
  signs?: boolean;
  /** What the log calls the certificate. Default: `webhook`. */
  purpose?: string;
}

interface RotationStep {
  rotation: Rotation;
  /** For the log. */
  event?: string;
}

/** Issues a pair to serve at once, when there is none. The `trusted` CAs stay, for replicas that still serve theirs. */
export async function startOver(
  policy: IssuePolicy,
  trusted: string[],
  previous: KeyPair,
): Promise<Rotation> {
  // While an address changes, replicas with the old one and the new one must be content with the same certificate.
  const hosts = [...new Set([policy.host, ...hostsOf(previous.cert)])].slice(0, MOST_HOSTS);
  const { ca, ...current } = await issue(hosts, policy.validity, policy.signs);
  return { current, bundle: bundleOf([...trusted, ca]) };
}

/** The step that is due, if any. `isPublished` says that every API server has been given the bundle. */
export async function advance(
  rotation: Rotation,
  policy: IssuePolicy,
  isPublished: boolean,
): Promise<RotationStep | undefined> {
  const { current, next, bundle, stepAt, requested } = rotation;
  const now = Date.now();
  const stage = Math.min(policy.validity / 8, LONGEST_STAGE_MS);
  const { purpose = 'webhook', notice = stage } = policy;

  // A retirement in progress comes first, or slow steps would leave every old CA trusted until it expires.
  const isDue = requested || (stepAt === undefined && now >= renewalOf(rotation, policy));
  if (next ? pairProblem(next, { hosts: [policy.host], trusted: bundle }) : isDue) {
    const hosts = [...new Set([policy.host, ...(next ? hostsOf(next.cert) : [])])].slice(0, MOST_HOSTS);
    const { ca, ...issued } = await issue(hosts, policy.validity, policy.signs);
    return {
      rotation: { current, next: issued, bundle: bundleOf([...bundle, ca]) },
      event: `Publishing the next ${purpose} CA`,
    };
  }
  const needed = anchorsOf(current.cert, bundle);
  if (!next && needed.length === bundle.length) return stepAt ? { rotation: { current, bundle } } : undefined;
  if (!isPublished) return undefined;
  // The wait counts from publication, however long that took.
  if (stepAt === undefined) return { rotation: { ...rotation, stepAt: now + (next ? notice : 2 * stage) } };
  if (now < stepAt) return undefined;
  if (next)
    return { rotation: { current: next, bundle }, event: `Switching to the next ${purpose} certificate` };
  return { rotation: { current, bundle: needed }, event: `Retiring the old ${purpose} CA` };
}

/** When `advance` may next have something to do. */
export function dueAt(rotation: Rotation, policy: IssuePolicy): number {
  const { current, next, stepAt } = rotation;
  return Math.min(stepAt ?? (next ? Infinity : renewalOf(rotation, policy)), expiryOf(current.cert));
}

/** Halfway through a lifetime, which leaves months to notice a rotation that is stuck. */
function renewalOf({ current }: Rotation, { validity }: IssuePolicy): number {
  const { validFrom, validTo } = new X509Certificate(current.cert);
  const lifetime = Date.parse(validTo) - Date.parse(validFrom) - BACKDATE_MS;
  return Date.parse(validTo) - lifetime + Math.min(lifetime, validity) / 2;
}

/**
 * A new CA, and a certificate from it for `hosts`. The CA's key is dropped, so it can sign nothing else. With `signs`,
 * the certificate can.
 */
export async function issue(
  hosts: string[],
  validity: number,
  signs = false,
): Promise<KeyPair & { ca: string }> {
  const commonName = `Longshore webhook CA ${randomBytes(8).toString('hex')}`;
  const issuer = await issueCertificate({ commonName, validity, uses: ['ca'], pathLength: Number(signs) });
  const uses = signs ? (['server', 'ca'] as const) : undefined;
  const pair = await issueCertificate({ commonName: 'Longshore webhooks', validity, hosts, uses, issuer });
  return { ...pair, ca: issuer.cert };
}

export class SelfSigned implements CertificateSource {
  /** A deleted or damaged Secret is put back to this state, so that no API server notices. */
  #lastGood: Rotation | undefined;

  constructor(
    private readonly secret: NamedObject<Secret>,
    private readonly policy: IssuePolicy,
    private readonly log: Logger,
  ) {}

  async refresh(published: PublishedBundles, signal: AbortSignal): Promise<Certificates> {
    const secret = (await this.secret.read(signal)) ?? (await this.secret.create(signal));
    const stored = decode(secret);
    const step = await this.stepFrom(stored, published);
    if (step) await this.secret.patch(secret, encode(step.rotation), signal);
    if (step?.event) this.log.info({ secret: secret.metadata.name }, step.event);
    const rotation = step?.rotation ?? stored;
    this.#lastGood = rotation;
    return { pair: rotation.current, bundle: rotation.bundle, dueAt: dueAt(rotation, this.policy) };
  }

  follow(changed: () => void, signal: AbortSignal): Promise<void> {
    return this.secret.follow(changed, signal);
  }

  private async stepFrom(stored: Rotation, published: PublishedBundles): Promise<RotationStep | undefined> {
    const problemOf = ({ current, bundle }: Rotation): string | undefined =>
      pairProblem(current, { hosts: [this.policy.host], trusted: bundle });
    const { purpose = 'webhook' } = this.policy;
    const problem = problemOf(stored);
    if (!problem) return advance(stored, this.policy, published.holds(stored.bundle));
    if (this.#lastGood && !problemOf(this.#lastGood)) {
      return { rotation: this.#lastGood, event: `Restored the ${purpose} certificate's Secret: ${problem}` };
    }
    return {
      rotation: await startOver(this.policy, [...stored.bundle, ...published.anywhere], stored.current),
      event: `Issued a new ${purpose} certificate${stored.current.cert ? `: ${problem}` : ''}`,
    };
  }
}

function decode({ data = {}, metadata: { annotations = {} } }: Stored<Secret>): Rotation {
  const text = (key: string): string => Buffer.from(data[key] ?? '', 'base64').toString();
  return {
    current: { cert: text('tls.crt'), key: text('tls.key') },
    next: data['next.crt'] ? { cert: text('next.crt'), key: text('next.key') } : undefined,
    bundle: certificatesIn(text('ca.crt')),
    stepAt: Date.parse(annotations[STEP_ANNOTATION] ?? '') || undefined,
    requested: ROTATE_ANNOTATION in annotations,
  };
}

/** The merge patch that stores a rotation. A null removes the field. */
function encode({ current, next, bundle, stepAt, requested }: Rotation): object {
  const base64 = (text?: string): string | null => (text ? Buffer.from(text).toString('base64') : null);
  return {
    metadata: {
      annotations: {
        [STEP_ANNOTATION]: stepAt ? new Date(stepAt).toISOString() : null,
        [ROTATE_ANNOTATION]: requested ? 'true' : null,
      },
    },
    data: {
      'tls.crt': base64(current.cert),
      'tls.key': base64(current.key),
      'ca.crt': base64(bundle.join('')),
      'next.crt': base64(next?.cert),
      'next.key': base64(next?.key),
    },
  };
}
