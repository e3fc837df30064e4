// Asks the hub who holds a token (TokenReview) and what they may do (SubjectAccessReview). Results are cached for
// seconds, under the token's digest and never the token. When the hub does not answer, no hub token gets in.

import { LRUCache } from 'lru-cache';
import type { KubeClient, ResourceType } from '../../../infra/kube/types.ts';
import type { Logger } from '../../../infra/telemetry/log.ts';
import { messageOf } from '../../../infra/telemetry/message.ts';
import {
  type AccessAttributes,
  API_GROUP,
  type ApiCaller,
  namespaceOfUser,
  RESOURCE,
} from './authorization.ts';
import { HttpError } from './errors.ts';
import { PromiseCache } from './promise-cache.ts';
import { RateLimiter } from './rate-limiter.ts';

/** How long a token or a permission outlives its withdrawal, and how long a new one takes to work. */
const TTL_MS = { accepted: 10_000, refused: 2000 };
/** How long a new permission takes to show in a list. Most tenants that a list asks about are somebody else's. */
const LIST_REFUSED_MS = 30_000;
/** How many reviews one list has in flight. */
const LIST_CONCURRENCY = 8;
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

const ttlOf = (result: unknown): number => (result ? TTL_MS.accepted : TTL_MS.refused);

interface HubUser {
  username: string;
  uid?: string;
  groups?: string[];
  extra?: Record<string, string[]>;
}

export class HubReviews {
  private readonly users = new PromiseCache<HubUser | undefined>(2000, ttlOf);
  private readonly decisions = new PromiseCache<boolean>(20_000, ttlOf);
  private readonly refusedInLists = new LRUCache<string, true>({ max: 50_000 });
  private readonly accessReviews = new RateLimiter(ACCESS_REVIEWS);
  private loggedCause: string | undefined;

  constructor(
    private readonly client: KubeClient,
    private readonly audience: string | undefined,
    private readonly log: Logger,
  ) {}

  /** Resolves to undefined if the hub does not accept the token. */
  async callerOf(token: string, digest: string): Promise<ApiCaller | undefined> {
    const user = await this.users.get(digest, () => this.reviewToken(token));
    if (!user) return undefined;
    // Decisions are cached by token and not by user, whose groups can differ from one token to the next.
    const keyOf = (attributes: AccessAttributes): string => digest + JSON.stringify(attributes);

    const may = (attributes: AccessAttributes): Promise<boolean> =>
      this.decisions.get(keyOf(attributes), async () => {
        const allowed = await this.reviewAccess(user, attributes);
        if (allowed) this.refusedInLists.delete(keyOf(attributes));
        return allowed;
      });

    const mayInList = async (attributes: AccessAttributes): Promise<boolean> => {
      if (this.refusedInLists.get(keyOf(attributes))) return false;
      const allowed = await may(attributes);
      if (!allowed) this.refusedInLists.set(keyOf(attributes), true, { ttl: LIST_REFUSED_MS });
      return allowed;
    };

    const tenantsFor: ApiCaller['tenantsFor'] = async (verb, tenants) => {
      if (await mayInList({ verb })) return tenants;
      const allowed = new Set<string>();
      const left = tenants.values();
      const checkRest = async (): Promise<void> => {
        for (const namespace of left) {
          // A ServiceAccount's own namespace is the likeliest to have been granted just now.
          const check = namespace === namespaceOfUser(user.username) ? may : mayInList;
          if (await check({ verb, namespace })) allowed.add(namespace);
        }
      };
      await Promise.all(Array.from({ length: LIST_CONCURRENCY }, checkRest));
      return tenants.filter((tenant) => allowed.has(tenant));
    };
    return { user: user.username, administrator: false, may, tenantsFor };
  }

  private async reviewToken(token: string): Promise<HubUser | undefined> {
    const { audience } = this;
    const status = await this.create<{ authenticated?: boolean; user?: HubUser; audiences?: string[] }>(
      TokenReview,
      { token, audiences: audience ? [audience] : undefined },
    );
    const isForUs = !audience || status.audiences?.includes(audience);
    return status.authenticated && isForUs && status.user?.username ? status.user : undefined;
  }

  private async reviewAccess(
    { username, uid, groups, extra }: HubUser,
    asked: AccessAttributes,
  ): Promise<boolean> {
    // A namespace has one rate limit, since its owner can make any number of ServiceAccounts.
    if (!this.accessReviews.tryTake(namespaceOfUser(username) ?? username)) {
      throw new HttpError('too-many', 'Too many access checks. Naming the tenant takes fewer');
    }
    const attributes =
      'path' in asked
        ? { nonResourceAttributes: asked }
        : { resourceAttributes: { group: API_GROUP, resource: RESOURCE, ...asked } };
    const spec = { user: username, uid, groups, extra, ...attributes };
    return (await this.create<{ allowed?: boolean }>(SubjectAccessReview, spec)).allowed === true;
  }

  private async create<Status>(type: ResourceType, spec: object): Promise<Status> {
    try {
      const { status } = await this.client.request<{ status: Status }>({
        method: 'POST',
        type,
        body: { apiVersion: `${type.group}/v1`, kind: type.kind, spec },
        hideValues: true,
        signal: AbortSignal.timeout(REVIEW_LIMIT_MS),
      });
      this.loggedCause = undefined;
      return status;
    } catch (error) {
      const cause = messageOf(error);
      if (cause !== this.loggedCause) this.log.error({ cause }, `The hub does not answer a ${type.kind}`);
      this.loggedCause = cause;
      throw new HttpError('unavailable', `Access cannot be checked: the hub does not answer a ${type.kind}`);
    }
  }
}
