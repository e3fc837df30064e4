// A webhook certificate that someone else renews: tls.crt, tls.key and ca.crt in a directory, as in a mounted Secret.
// When ca.crt changes, the old CA stays published for an hour beside the new one.

import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { rootCertificates } from 'node:tls';
import { pause } from '../../../infra/primitives/waiting.ts';
import { messageOf } from '../../../infra/telemetry/message.ts';
import { anchorsOf, bundleOf, certificatesIn, expiryOf, pairProblem } from '../../sdk/certificates.ts';
import type { Certificates, CertificateSource, PublishedBundles } from './source.ts';

const POLL_MS = 1000;
/** Replicas see a changed volume minutes apart, and until then serve a certificate from the old CA. */
const OVERLAP_MS = 3_600_000;

/** The CAs in a directory's ca.crt, or undefined if it has no such file or an empty one. */
async function readBundleFile(directory: string): Promise<string[] | undefined> {
  const path = join(directory, 'ca.crt');
  const text = await readFile(path, 'utf8').catch((error: NodeJS.ErrnoException) => {
    if (error.code !== 'ENOENT') throw error;
  });
  if (!text) return undefined;
  const bundle = certificatesIn(text);
  if (bundle.length === 0) throw new Error(`${path} holds no certificate`);
  return bundle;
}

/** What a replica with this directory publishes: its CAs, or none for a certificate from a public CA. */
export async function readPublishedBundle(directory: string): Promise<string[]> {
  const own = await readBundleFile(directory);
  if (own) {
    const bundle = bundleOf(own);
    if (bundle.length === 0) throw new Error(`Every certificate in ${join(directory, 'ca.crt')} has expired`);
    return bundle;
  }
  const cert = await readFile(join(directory, 'tls.crt'), 'utf8').catch((error: unknown) => {
    throw new Error(`${directory} has no ca.crt, and no tls.crt: ${messageOf(error)}`, { cause: error });
  });
  checkPublic(cert, directory);
  return [];
}

function checkPublic(cert: string, directory: string): void {
  if (anchorsOf(cert, rootCertificates).length > 0) return;
  throw new Error(`${directory} has no ca.crt, and tls.crt is not from a public CA`);
}

export class CertificateFiles implements CertificateSource {
  /** When each published CA that is not in ca.crt leaves the bundle. */
  private retirements = new Map<string, number>();

  /** With `isInjected`, another program publishes the CA. */
  constructor(
    private readonly directory: string,
    private readonly host: string,
    private readonly isInjected: boolean,
  ) {}

  async refresh(published: PublishedBundles): Promise<Certificates> {
    const [cert, key, own] = await Promise.all([
      this.read('tls.crt'),
      this.read('tls.key'),
      readBundleFile(this.directory),
    ]);
    const pair = { cert: certificatesIn(cert).join(''), key: key.replace(/^\uFEFF/, '') };
    const problem = pairProblem(pair, { hosts: [this.host], trusted: own });
    if (problem) throw new Error(`In ${this.directory}, ${problem}`);
    const expiry = expiryOf(pair.cert);
    if (this.isInjected) return { pair, bundle: undefined, dueAt: expiry };
    if (!own) {
      checkPublic(pair.cert, this.directory);
      return { pair, bundle: [], dueAt: expiry };
    }

    const now = Date.now();
    const others = published.anywhere.filter((ca) => !own.includes(ca));
    this.retirements = new Map(others.map((ca) => [ca, this.retirements.get(ca) ?? now + OVERLAP_MS]));
    const kept = [...this.retirements].filter(([, at]) => at > now);
    return {
      pair,
      bundle: bundleOf([...own, ...kept.map(([ca]) => ca)]),
      dueAt: Math.min(expiry, ...kept.map(([, at]) => at)),
    };
  }

  /** Polls, since the kubelet updates a volume by swapping a link, which need not cause a file event. */
  async follow(changed: () => void, signal: AbortSignal): Promise<void> {
    let seen: string | undefined;
    while (!signal.aborted) {
      const texts = await Promise.all(
        ['tls.crt', 'tls.key', 'ca.crt'].map((name) => this.read(name).catch(() => '')),
      );
      if (texts.join() !== seen) changed();
      seen = texts.join();
      await pause(POLL_MS, signal);
    }
  }

  private read(name: string): Promise<string> {
    return readFile(join(this.directory, name), 'utf8');
  }
}
