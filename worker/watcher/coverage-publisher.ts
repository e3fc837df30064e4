import { digest } from '../../infra/primitives/digest.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import { coverageOf } from '../model/coverage.ts';
import type { Runtime } from '../model/runtime.ts';
import type { Store } from '../store/store.ts';

/** Tells the workers which controllers a watcher has, and where each is enabled. */
export class CoveragePublisher {
  private isOutdated = true;
  private publishing = Promise.resolve();

  constructor(
    private readonly runtime: Runtime,
    private readonly store: Store,
    private readonly watcher: string,
  ) {}

  /** Call it when the fleet has changed, or Redis may have lost this watcher's entry or kept a dead one's. */
  invalidate(): void {
    this.isOutdated = true;
  }

  /** Resolves once Redis is up to date, or has failed. After a failure the next call tries again. */
  flush(): Promise<void> {
    const { controllers, fleet, log } = this.runtime;
    if (!this.isOutdated || fleet.unready()) return this.publishing;
    this.isOutdated = false;
    const json = JSON.stringify(coverageOf(controllers, this.store.clusters));
    return (this.publishing = this.store.membership
      .publishCoverage(this.watcher, digest(json), json)
      .catch((error: unknown) => {
        this.isOutdated = true;
        log.debug(`controllers not published: ${messageOf(error)}`);
      }));
  }
}
