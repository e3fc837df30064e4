import { LRUCache } from 'lru-cache';
import type { KubeClient, ResourceType } from '../../../infra/kube/types.ts';
import type { Logger } from '../../../infra/telemetry/log.ts';
import { messageOf } from '../../../infra/telemetry/message.ts';
import { RateLimiter } from './rate-limiter.ts';
import { Answers } from './answers.ts';
import { Refusal } from './refusal.ts';

/** The group of the virtual resources. No CRD serves it, so a grant on Longshore's own kinds gives nothing here. */
export const API_GROUP = 'api.longshore.dev';

/** How long a token or a permission outlives its withdrawal. */
const YES_MS = 10_000;
/** How long a new permission takes to work. */
const NO_MS = 2000;
/** The same for a tenant that is not named: most of those that a list asks about are somebody else's. */
const SURVEYED_NO_MS = 30_000;
const REVIEW_LIMIT_MS = 5000;
/** Reviews share the hub's client with the functions. A list can need one for each tenant. */
const ACCESS_REVIEWS = { burst: 500, rate: 25 };

const review = (group: string, kind: string): ResourceType => ({
  group,
  version: 'v1',
  kind,
  plural: `${kind.toLowerCase()}s`,
  namespaced: false,
});
const TokenReview = review('authentication.k8s.io', 'TokenReview');
const SubjectAccessReview = review('authorization.k8s.io', 'SubjectAccessReview');

export interface HubUser {
  username: string;
  uid?: string;
  groups?: string[];
  extra?: Record<string, string[]>;
}

/** Without a namespace, it asks about all of them. */
export type Question =
  { verb: string; resource: string; namespace?: string; name?: string } | { verb: string; path: string };

/** Asks the hub who holds a token and what they may do. When the hub does not answer, nobody gets in. */
export class HubReviews {
  private readonly users = new Answers<HubUser | undefined>(2000);
  private readonly verdicts = new Answers<boolean>(20_000);
  private readonly surveyedRefusals = new LRUCache<string, true>({ max: 50_000 });
  private readonly accessReviews = new RateLimiter(ACCESS_REVIEWS);
  private problem: string | undefined;

  constructor(
    private readonly client: KubeClient,
    private readonly audience: string | undefined,
    private readonly log: Logger,
  ) {}

  /** The token is kept only as its `digest`. */
  holderOf(token: string, digest: string): Promise<HubUser | undefined> {
    const { audience } = this;
    const ask = async (): Promise<HubUser | undefined> => {
      const status = await this.ask<{ authenticated?: boolean; user?: HubUser; audiences?: string[] }>(
        TokenReview,
        { token, audiences: audience ? [audience] : undefined },
      );
      const isForUs = !audience || status.audiences?.includes(audience);
      return status.authenticated && isForUs && status.user?.username ? status.user : undefined;
    };
    return this.users.get(digest, (user) => (user ? YES_MS : NO_MS), ask);
  }

  /** `digest` stands for the user, whose groups can differ from one token to the next. */
  allows({ username, uid, groups, extra }: HubUser, digest: string, question: Question): Promise<boolean> {
    const key = digest + JSON.stringify(question);
    const attributes =
      'path' in question
        ? { nonResourceAttributes: question }
        : { resourceAttributes: { group: API_GROUP, ...question } };
    const ask = async (): Promise<boolean> => {
      // A namespace counts as one, since its owner can make any number of ServiceAccounts.
      if (!this.accessReviews.tryTake(homeOf(username) ?? username)) {
        throw new Refusal('too-many', 'Too many access checks. Naming the tenant takes fewer');
      }
      const spec = { user: username, uid, groups, extra, ...attributes };
      const { allowed } = await this.ask<{ allowed?: boolean }>(SubjectAccessReview, spec);
      if (allowed) this.surveyedRefusals.delete(key);
      return allowed === true;
    };
    return this.verdicts.get(key, (allowed) => (allowed ? YES_MS : NO_MS), ask);
  }

  /** As `allows`, for a question that is put about every tenant. A refusal is remembered for longer. */
  async survey(user: HubUser, digest: string, question: Question): Promise<boolean> {
    const key = digest + JSON.stringify(question);
    if (this.surveyedRefusals.get(key)) return false;
    const allowed = await this.allows(user, digest, question);
    if (!allowed) this.surveyedRefusals.set(key, true, { ttl: SURVEYED_NO_MS });
    return allowed;
  }

  private async ask<Status>(type: ResourceType, spec: object): Promise<Status> {
    try {
      const { status } = await this.client.request<{ status: Status }>({
        method: 'POST',
        type,
        body: { apiVersion: `${type.group}/v1`, kind: type.kind, spec },
        hideValues: true,
        signal: AbortSignal.timeout(REVIEW_LIMIT_MS),
      });
      this.problem = undefined;
      return status;
    } catch (error) {
      const cause = messageOf(error);
      if (cause !== this.problem) this.log.error({ cause }, `The hub does not answer a ${type.kind}`);
      this.problem = cause;
      throw new Refusal('unavailable', `Access cannot be checked: the hub does not answer a ${type.kind}`);
    }
  }
}

/** The namespace of a user who is a ServiceAccount. */
export function homeOf(user: string): string | undefined {
  return /^system:serviceaccount:([^:]+):/.exec(user)?.[1];
}
