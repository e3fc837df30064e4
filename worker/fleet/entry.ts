import { X509Certificate } from 'node:crypto';
import type { ClusterConfig } from '../../infra/kube/config.ts';
import { readStoredCredential } from '../../infra/kube/stored-credential.ts';
import { hexDigest } from '../../infra/primitives/digest.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import type { ClusterRef, Mode, Registration } from '../model/cluster.ts';
import type { Site } from './claims.ts';
import type { RegistrationSpec } from './cluster-secret.ts';

const MAX_PROBLEM_LENGTH = 400;

/** How to reach a cluster. It holds credentials. */
export interface Target {
  config: ClusterConfig;
  /** A digest of the first CA certificate, else of the address. It gives the hub its first id. */
  identity: string;
  /** A digest of the address and the identity. It gives any other cluster its first id. */
  place: string;
  site: Site;
  /** Changes with anything in `config`. */
  revision: string;
}

/** One registration as its source gives it, before it is weighed against the others. */
export interface Entry {
  /** The Secret's uid, or a word for a kubeconfig's cluster. */
  key: string;
  ref: ClusterRef;
  source: Registration['source'];
  isHub: boolean;
  /** The Secret that holds its mode. */
  secret: { name: string; uid: string; version: string } | undefined;
  createdAt: string;
  mode: Mode;
  /** Each of these two is undefined if it cannot be read. */
  terms: RegistrationSpec | undefined;
  target: Target | undefined;
  problem: string | undefined;
  /** Read apart from the other terms, so that a mistake in those holds back no revocation. */
  consent?: Consent | undefined;
}

/** The terms that decide what may act in a cluster. Each is undefined if it cannot be read. */
export interface Consent {
  labels: RegistrationSpec['labels'] | undefined;
  grants: RegistrationSpec['grants'] | undefined;
}

/** Checks that the credentials are well formed. It sends no request and runs no plugin. */
export async function targetOf(config: ClusterConfig): Promise<Target> {
  const { ca } = (await readStoredCredential(config)).tls;
  const address = hexDigest(config.server, config.proxyUrl && new URL(config.proxyUrl).host);
  // All of the bundle: with one certificate of their own in it, anyone could answer for the rest.
  const blocks = ca?.match(/-----BEGIN[^]+?-----END/g)?.map((block) => block.replace(/\s/g, ''));
  const identity = ca ? hexDigest(new X509Certificate(ca).fingerprint256) : address;
  return {
    config,
    identity,
    place: hexDigest(address, identity),
    site: { address, authority: blocks && hexDigest(blocks.sort(), new URL(config.server).pathname) },
    revision: hexDigest(config),
  };
}

/** What an edit has broken stays as it was, so that a mistake is not a removal. */
export function withLastGood(entry: Entry, previous: Entry | undefined): Entry {
  if ((entry.terms && entry.target) || !previous?.terms || !previous.target) return entry;
  const { labels = previous.terms.labels, grants = previous.terms.grants } = entry.consent ?? {};
  return {
    ...entry,
    terms: entry.terms ?? { ...previous.terms, labels, grants },
    target: entry.target ?? previous.target,
    problem: `${entry.problem}. The last valid settings are still in use`,
  };
}

/** The step's result, or undefined with its error added to `problems`. */
export async function attempt<T>(problems: string[], step: () => T | Promise<T>): Promise<T | undefined> {
  try {
    return await step();
  } catch (error) {
    const message = messageOf(error);
    problems.push(message.length > MAX_PROBLEM_LENGTH ? `${message.slice(0, MAX_PROBLEM_LENGTH)}…` : message);
    return undefined;
  }
}

export function refText({ tenant, name }: ClusterRef): string {
  return `${tenant}/${name}`;
}
