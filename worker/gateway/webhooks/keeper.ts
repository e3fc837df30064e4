import { isApiError } from '../../../infra/kube/errors.ts';
import type { Stored } from '../../../infra/kube/types.ts';
import { backoff, pause } from '../../../infra/primitives/waiting.ts';
import type { Logger } from '../../../infra/telemetry/log.ts';
import { messageOf } from '../../../infra/telemetry/message.ts';
import { anchorsOf, bundleOf, expiryOf, type Pair } from '../certificates/pem.ts';
import type { Certificates, CertificateSource, Published } from '../certificates/source.ts';
import type { Target } from './registrations.ts';

/** For when a watch is refused, or has gone silent. */
const RECHECK_MS = 60_000;
/** For an object that this release has left and an older one may still want. It may not be ours to watch. */
const CONTESTED_RECHECK_MS = 2000;
/** Bounds the cost of a fight with another writer. */
const LEAST_INTERVAL_MS = 100;
/** An API server acts on a registration only once its own watch has delivered it. */
const PROPAGATION_MS = 300;
/** For a CA that no rotation announced, while a replica can go on with the certificate that it has. */
const UNANNOUNCED_MS = 2000;

export interface KeeperOptions {
  targets: Target[];
  /** Undefined when there is nothing to serve. */
  source: CertificateSource | undefined;
  /** Whether to warn that leftovers may not be looked for. */
  suspectsLeftovers: boolean;
  serve(pair: Pair): void;
  report(isRegistered: boolean): void;
  log: Logger;
}

interface Reading {
  target: Target;
  stored: Stored | undefined;
}

/** Keeps the served certificate and the clusters' registrations current, and in step with each other. */
export class Keeper {
  readonly #options: KeeperOptions;
  readonly #stop = new AbortController();
  readonly #running: Promise<unknown>;
  #wake = new AbortController();
  #unready: string | undefined = 'the webhooks are not registered yet';
  #served: Pair | undefined;
  /** Since when each CA has been seen in every registration. */
  #publishedAt = new Map<string, number>();
  #logged: string | undefined;
  #wasForbidden = false;
  #suspectsLeftovers: boolean;
  #contestedAt = -Infinity;

  constructor(options: KeeperOptions) {
    this.#options = options;
    this.#suspectsLeftovers = options.suspectsLeftovers;
    const followed = options.targets.filter(({ isWanted }) => isWanted).map(({ object }) => object);
    const watches = [...followed, ...(options.source ? [options.source] : [])].map((each) =>
      each.follow(() => this.#wake.abort(), this.#stop.signal),
    );
    this.#running = Promise.all([this.#run(), ...watches]);
  }

  /** Once ready, it stays so: a replica that cannot reach the API server may still be reached by it. */
  unready(): string | undefined {
    return this.#unready;
  }

  /** Whether a pass has failed for nothing but missing permissions. */
  wasForbidden(): boolean {
    return this.#wasForbidden;
  }

  async stop(): Promise<void> {
    this.#stop.abort();
    this.#wake.abort();
    await this.#running;
  }

  async #run(): Promise<void> {
    const { signal } = this.#stop;
    let failures = 0;
    while (!signal.aborted) {
      this.#wake = new AbortController();
      const errors: unknown[] = [];
      const dueAt = await this.#pass(errors).catch((error: unknown) => void errors.push(error));
      if (signal.aborted) return;
      // Another replica wrote first, and the next pass reads what it wrote.
      const problems = errors.filter((error) => !isApiError(error, 409));
      if (problems.length > 0 || errors.length === 0) this.#report(problems);
      failures = errors.length > 0 ? failures + 1 : 0;
      const wait = failures > 0 ? backoff(failures, 200, 10_000) : RECHECK_MS;
      await pause(LEAST_INTERVAL_MS, signal);
      await pause(Math.max(Math.min(wait, (dueAt ?? Infinity) - Date.now()), 0), this.#wake.signal);
    }
  }

  /** Resolves to when the next pass is due. One object's failure is added to `errors`, and holds up no other. */
  async #pass(errors: unknown[]): Promise<number | undefined> {
    const { source, log } = this.#options;
    const { signal } = this.#stop;
    // Read before the certificates, so that a bundle which is out of date by now loses its conditional write.
    const readings = await this.#read(errors);
    const published = publishedIn(readings, errors.length === 0);
    const certificates = await source?.refresh(published, signal);
    // Nothing is registered that this replica could not answer.
    if (certificates && !this.#served) this.#serve(certificates.pair);

    for (const { target, stored } of readings) {
      if (!target.isWanted && stored && target.claim.isRecent(stored)) this.#contestedAt = Date.now();
      try {
        if (!(await target.update(stored, certificates?.bundle, signal))) continue;
        log.info(
          { object: target.description },
          target.isWanted ? 'Registered webhooks' : 'Removed stale webhooks',
        );
        this.#wake.abort();
      } catch (error) {
        errors.push(error);
      }
    }
    const switchAt = certificates && this.#switchTo(certificates, published);
    if (errors.length > 0) return switchAt;
    if (this.#unready && source) await pause(PROPAGATION_MS, signal);
    this.#unready = undefined;
    const now = Date.now();
    const recheckAt = now - this.#contestedAt < RECHECK_MS ? now + CONTESTED_RECHECK_MS : Infinity;
    return Math.min(certificates?.dueAt ?? Infinity, switchAt ?? Infinity, recheckAt);
  }

  async #read(errors: unknown[]): Promise<Reading[]> {
    const unread: string[] = [];
    const reads = this.#options.targets.map(async (target): Promise<Reading[]> => {
      try {
        return [{ target, stored: await target.object.read(this.#stop.signal) }];
      } catch (error) {
        // What may not be read was not registered under these permissions.
        if (target.isWanted || !isApiError(error, 403)) errors.push(error);
        else unread.push(target.description);
        return [];
      }
    });
    const readings = (await Promise.all(reads)).flat();
    if (unread.length > 0 && this.#suspectsLeftovers) {
      this.#suspectsLeftovers = false;
      this.#options.log.warn(
        { objects: unread.sort() },
        'This release has a webhook address but no webhooks, and may not look for those of an earlier one. ' +
          'Remove any that are left, since they can refuse writes',
      );
    }
    return readings;
  }

  /** Serves a new pair once the API servers trust it. Returns when that will be, if it has to wait. */
  #switchTo({ pair, bundle = [] }: Certificates, published: Published): number | undefined {
    const now = Date.now();
    const known = bundle.filter((ca) => this.#publishedAt.has(ca) || published.holds([ca]));
    this.#publishedAt = new Map(known.map((ca) => [ca, this.#publishedAt.get(ca) ?? now]));
    const served = this.#served;
    if (!served || served.cert === pair.cert) return undefined;

    const canWait = expiryOf(served.cert) > now && anchorsOf(served.cert, bundle).length > 0;
    const anchors = anchorsOf(pair.cert, bundle);
    // Then the CA is the same, and the API servers need to learn nothing.
    const isRenewal = anchorsOf(served.cert, anchors).length > 0;
    const trustedAt =
      Math.min(...anchors.map((ca) => this.#publishedAt.get(ca) ?? Infinity)) + UNANNOUNCED_MS;
    if (canWait && !isRenewal && trustedAt > now) return trustedAt;
    this.#serve(pair);
    return undefined;
  }

  #serve(pair: Pair): void {
    this.#options.serve(pair);
    this.#served = pair;
    const expires = new Date(expiryOf(pair.cert)).toISOString();
    this.#options.log.info({ expires }, 'Serving a webhook certificate');
  }

  #report(problems: unknown[]): void {
    const { log, source } = this.#options;
    this.#options.report(problems.length === 0);
    const isForbidden = problems.length > 0 && problems.every((error) => isApiError(error, 403));
    this.#wasForbidden ||= isForbidden;
    const cause = problems.length > 0 ? [...new Set(problems.map(messageOf))].sort().join('; ') : undefined;
    if (cause && this.#unready) {
      // A replica with a certificate is of use to whoever does the registering in its place.
      const isUsable = isForbidden && (!source || this.#served !== undefined);
      this.#unready = isUsable ? undefined : `the webhooks are not registered: ${cause}`;
    }
    if (cause === this.#logged) return;
    this.#logged = cause;
    const advice = isForbidden
      ? 'Apply `longshore manifests rbac`, or upgrade the Helm release'
      : 'Trying again';
    if (cause) log.warn({ cause }, `The webhooks' certificate or registration cannot be updated. ${advice}`);
    else log.info("The webhooks' certificate and registration are current");
  }
}

function publishedIn(readings: Reading[], isComplete: boolean): Published {
  const bundles = readings.flatMap(({ target, stored }) =>
    target.isWanted && stored ? target.bundlesOf(stored) : [],
  );
  // Another installation's CA must not come to be trusted in our configurations.
  const own = readings.flatMap(({ target, stored }) =>
    stored && target.claim.isOurs(stored) ? target.bundlesOf(stored) : [],
  );
  return {
    anywhere: bundleOf(own.flat()),
    holds: (bundle) => isComplete && bundles.every((trusted) => bundle.every((ca) => trusted.includes(ca))),
  };
}
