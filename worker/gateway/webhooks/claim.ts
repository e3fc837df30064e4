import { createHash } from 'node:crypto';
import type { KubeObject } from '../../../infra/kube/types.ts';
import { configurationName, INJECT_ANNOTATION, type WebhookRegistration } from '../../manifests/webhooks.ts';

export const CLAIM_ANNOTATION = 'longshore.dev/registered';
/** How long an older replica leaves a newer one's entries alone. After that, the rollout may have been undone. */
const CLAIM_MS = 300_000;
/** The digest of a release that has no webhook for the object. */
const VACANT = 'none';

/**
 * Keeps replicas of two releases from undoing each other's writes during a rollout: the one that started later
 * decides the entries. An annotation says which installation wrote what, when its replica started, and when.
 */
export class Claim {
  readonly #certManager: string | undefined;
  readonly #owner: string;
  readonly #digest: string;
  readonly #startedAt = Date.now();

  /** `wanted` is what this release registers in the object, if anything. */
  constructor(wanted: object | undefined, registration: WebhookRegistration) {
    this.#certManager = wanted && registration.certManager;
    this.#owner = configurationName(registration);
    const text = JSON.stringify([wanted, registration.certManager]);
    this.#digest = wanted ? createHash('sha256').update(text).digest('hex').slice(0, 16) : VACANT;
  }

  /** Whether this installation was the last to write. */
  isOurs(stored: KubeObject): boolean {
    return claimOf(stored)[0] === this.#owner;
  }

  /** Whether the last writer wanted the same as this release. */
  agrees(stored: KubeObject): boolean {
    return claimOf(stored)[1] === this.#digest;
  }

  isRecent(stored: KubeObject): boolean {
    return Math.abs(Date.now() - Date.parse(claimOf(stored)[3] ?? '')) < CLAIM_MS;
  }

  yields(stored: KubeObject): boolean {
    const isLater = Date.parse(claimOf(stored)[2] ?? '') > this.#startedAt;
    return isLater && !this.agrees(stored) && this.isRecent(stored);
  }

  /** For the merge patch of a write that is made now. */
  metadata(): object {
    const times = [this.#startedAt, Date.now()].map((time) => new Date(time).toISOString());
    const annotations = {
      [CLAIM_ANNOTATION]: [this.#owner, this.#digest, ...times].join(' '),
      [INJECT_ANNOTATION]: this.#certManager ?? null,
    };
    return { annotations };
  }
}

function claimOf({ metadata }: KubeObject): string[] {
  return metadata.annotations?.[CLAIM_ANNOTATION]?.split(' ') ?? [];
}
