// Keeps the served certificate and the registered objects current, and in step with each other. It is a level-based
// loop: a sync reads the objects, refreshes the certificate, and updates each object. One runs at every watch event,
// at the certificate's next step, and once a minute.
//
// Nothing is registered before there is a certificate to answer with. A certificate from a new CA is served only once
// every object trusts that CA, unless the old one is of no use any more.

import type { Gauge } from 'prom-client';
import { isApiError } from '../../../infra/kube/errors.ts';
import type { Stored } from '../../../infra/kube/types.ts';
import { backoff, pause } from '../../../infra/primitives/waiting.ts';
import type { Logger } from '../../../infra/telemetry/log.ts';
import { messageOf } from '../../../infra/telemetry/message.ts';
import type { Runtime } from '../../model/runtime.ts';
import { anchorsOf, bundleOf, expiryOf, type KeyPair } from '../../sdk/certificates.ts';
import type { Certificates, CertificateSource, PublishedBundles } from '../certificates/source.ts';
import { type RegisteredObject, stampOf } from './registrations.ts';
import { expiryGauge, type WebhookServer } from './server.ts';

/** The period of syncs, in case a watch is refused or has gone silent. */
const RECHECK_MS = 60_000;
/** The period while an older release may still write an object that this one neither wants nor watches. */
const CONTESTED_RECHECK_MS = 2000;
/** Gathers a burst of watch events into one sync. */
const LEAST_INTERVAL_MS = 100;
/** An API server acts on a registration only once its own watch has delivered it. */
const PROPAGATION_MS = 300;
/** How long a new CA must have been published before its certificate replaces one that still works. */
const NEW_CA_MS = 2000;

/** What a replica that has webhooks answers with. `host` is the name by which API servers reach it. */
interface Serving {
  server: WebhookServer;
  source: CertificateSource;
  host: string;
}

interface ObjectState {
  target: RegisteredObject;
  stored: Stored | undefined;
}

export class WebhookRegistrar {
  private readonly log: Logger;
  private readonly expiry: Gauge;
  private readonly registered: Gauge;
  private readonly stopping = new AbortController();
  private readonly running: Promise<unknown>;
  private wake = new AbortController();
  private unreadyReason: string | undefined = 'the webhooks are not registered yet';
  #served: KeyPair | undefined;
  /** Since when each CA has been seen in every registration. */
  private publishedAt = new Map<string, number>();
  private logged: string | undefined;
  private forbidden = false;
  private contestedAt = -Infinity;

  /** With `suspectsLeftovers`, it warns once if it may not look for the webhooks of an earlier release. */
  constructor(
    { log, metrics }: Pick<Runtime, 'log' | 'metrics'>,
    private readonly objects: RegisteredObject[],
    private readonly serving: Serving | undefined,
    private suspectsLeftovers: boolean,
  ) {
    this.log = log;
    this.expiry = expiryGauge(metrics);
    this.registered = metrics.gauge(
      'webhook_registered',
      'Whether the certificate and registrations were current at the last check',
    );
    const followed = objects.filter(({ wanted }) => wanted).map(({ object }) => object);
    const watches = [...followed, ...(serving ? [serving.source] : [])].map((each) =>
      each.follow(() => this.wake.abort(), this.stopping.signal),
    );
    this.running = Promise.all([this.run(), ...watches]);
  }

  /** Once ready, it stays so: a replica that cannot reach the API server may still be reached by it. */
  unready(): string | undefined {
    return this.unreadyReason;
  }

  /** Whether a sync has failed for nothing but missing permissions. */
  wasForbidden(): boolean {
    return this.forbidden;
  }

  async stop(): Promise<void> {
    this.stopping.abort();
    this.wake.abort();
    await this.running;
  }

  private async run(): Promise<void> {
    const { signal } = this.stopping;
    let failures = 0;
    while (!signal.aborted) {
      this.wake = new AbortController();
      const errors: unknown[] = [];
      const dueAt = await this.sync(errors).catch((error: unknown) => void errors.push(error));
      if (signal.aborted) return;
      // A conflict means that another replica wrote first, and the next sync reads what it wrote.
      const problems = errors.filter((error) => !isApiError(error, 409));
      if (problems.length > 0 || errors.length === 0) this.report(problems);
      failures = errors.length > 0 ? failures + 1 : 0;
      const wait = failures > 0 ? backoff(failures, 200, 10_000) : RECHECK_MS;
      await pause(LEAST_INTERVAL_MS, signal);
      await pause(Math.max(Math.min(wait, (dueAt ?? Infinity) - Date.now()), 0), this.wake.signal);
    }
  }

  /** Resolves to when the next sync is due. One object's failure is added to `errors`, and holds up no other. */
  private async sync(errors: unknown[]): Promise<number | undefined> {
    const { signal } = this.stopping;
    // The objects are read first, so that a bundle which is out of date by now loses its conditional write.
    const states = await this.read(errors);
    const published = publishedIn(states, errors.length === 0);
    const certificates = await this.serving?.source.refresh(published, signal);
    if (certificates && !this.#served) this.serve(certificates.pair);

    for (const { target, stored } of states) {
      if (!target.wanted && stored && stampOf(stored).isRecent) this.contestedAt = Date.now();
      try {
        if (!(await target.update(stored, certificates?.bundle, signal))) continue;
        this.log.info(
          { object: target.description },
          target.wanted ? 'Registered webhooks' : 'Removed stale webhooks',
        );
        this.wake.abort();
      } catch (error) {
        errors.push(error);
      }
    }
    const switchAt = certificates && this.switchTo(certificates, published);
    if (errors.length > 0) return switchAt;
    if (this.unreadyReason && this.serving) await pause(PROPAGATION_MS, signal);
    this.unreadyReason = undefined;
    const now = Date.now();
    const recheckAt = now - this.contestedAt < RECHECK_MS ? now + CONTESTED_RECHECK_MS : Infinity;
    return Math.min(certificates?.dueAt ?? Infinity, switchAt ?? Infinity, recheckAt);
  }

  private async read(errors: unknown[]): Promise<ObjectState[]> {
    const unread: string[] = [];
    const reads = this.objects.map(async (target): Promise<ObjectState[]> => {
      try {
        return [{ target, stored: await target.object.read(this.stopping.signal) }];
      } catch (error) {
        // A 403 on an object that this release does not need is no error: these permissions cannot have created it.
        if (target.wanted || !isApiError(error, 403)) errors.push(error);
        else unread.push(target.description);
        return [];
      }
    });
    const states = (await Promise.all(reads)).flat();
    if (unread.length > 0 && this.suspectsLeftovers) {
      this.suspectsLeftovers = false;
      this.log.warn(
        { objects: unread.sort() },
        'This release has a webhook address but no webhooks, and may not look for those of an earlier one. ' +
          'Remove any that are left, since they can refuse writes',
      );
    }
    return states;
  }

  /** Serves a new pair once the API servers trust it. Returns when that will be, if it has to wait. */
  private switchTo({ pair, bundle = [] }: Certificates, published: PublishedBundles): number | undefined {
    const now = Date.now();
    const known = bundle.filter((ca) => this.publishedAt.has(ca) || published.holds([ca]));
    this.publishedAt = new Map(known.map((ca) => [ca, this.publishedAt.get(ca) ?? now]));
    const served = this.#served;
    if (!served || served.cert === pair.cert) return undefined;

    const canWait = expiryOf(served.cert) > now && anchorsOf(served.cert, bundle).length > 0;
    const anchors = anchorsOf(pair.cert, bundle);
    // In a renewal the CA is the same, so the API servers need to learn nothing.
    const isRenewal = anchorsOf(served.cert, anchors).length > 0;
    const trustedAt = Math.min(...anchors.map((ca) => this.publishedAt.get(ca) ?? Infinity)) + NEW_CA_MS;
    if (canWait && !isRenewal && trustedAt > now) return trustedAt;
    this.serve(pair);
    return undefined;
  }

  private serve(pair: KeyPair): void {
    const { server, host } = this.serving!;
    server.use(pair);
    this.expiry.set({ host }, expiryOf(pair.cert) / 1000);
    this.#served = pair;
    const expires = new Date(expiryOf(pair.cert)).toISOString();
    this.log.info({ expires }, 'Serving a webhook certificate');
  }

  private report(problems: unknown[]): void {
    this.registered.set(Number(problems.length === 0));
    const isForbidden = problems.length > 0 && problems.every((error) => isApiError(error, 403));
    this.forbidden ||= isForbidden;
    const cause = problems.length > 0 ? [...new Set(problems.map(messageOf))].sort().join('; ') : undefined;
    if (cause && this.unreadyReason) {
      // Someone else, such as a GitOps tool, may do the registering. A replica with a certificate can then answer.
      const isUsable = isForbidden && (!this.serving || this.#served !== undefined);
      this.unreadyReason = isUsable ? undefined : `the webhooks are not registered: ${cause}`;
    }
    if (cause === this.logged) return;
    this.logged = cause;
    const advice = isForbidden
      ? 'Apply `longshore manifests rbac`, or upgrade the Helm release'
      : 'Trying again';
    if (cause)
      this.log.warn({ cause }, `The webhooks' certificate or registration cannot be updated. ${advice}`);
    else this.log.info("The webhooks' certificate and registration are current");
  }
}

function publishedIn(states: ObjectState[], isComplete: boolean): PublishedBundles {
  const bundles = states.flatMap(({ target, stored }) =>
    target.wanted && stored ? target.bundlesOf(stored) : [],
  );
  // Another installation's CA must not come to be trusted in our configurations.
  const own = states.flatMap(({ target, stored }) =>
    stored && target.isOurs(stored) ? target.bundlesOf(stored) : [],
  );
  return {
    anywhere: bundleOf(own.flat()),
    holds: (bundle) => isComplete && bundles.every((trusted) => bundle.every((ca) => trusted.includes(ca))),
  };
}
