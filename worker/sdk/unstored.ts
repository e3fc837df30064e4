// The kinds that the API server answers and does not store. List one in `writesLive`, and give it to `ctx.create`.
import type { models, WireObject } from '../../infra/kube/models.ts';
import type { KubeObject } from '../../infra/kube/types.ts';
import { ServiceAccount } from './builtin.ts';
import { defineKind, type Kind } from './kind.ts';

/** A question to the API server. It changes nothing, so it is asked in a dry run too. */
export type ReviewKind<T extends KubeObject & { spec: unknown }> = Kind<T> & {
  of(fields: Pick<T, 'spec'>): T;
};

function review<T extends KubeObject & { spec: unknown }>(group: string, kind: string): ReviewKind<T> {
  const type = defineKind<T>({
    group,
    version: 'v1',
    kind,
    plural: `${kind.toLowerCase()}s`,
    namespaced: false,
  });
  const of = (fields: object): T => ({ apiVersion: type.apiVersion, kind, metadata: {}, ...fields }) as T;
  return { ...type, unstored: true, verbs: ['create'], of };
}

export interface SubjectAccessReview extends WireObject<models.V1SubjectAccessReview> {}
/** Asks whether a user may do something. */
export const SubjectAccessReview = review<SubjectAccessReview>('authorization.k8s.io', 'SubjectAccessReview');

export interface TokenReview extends WireObject<models.V1TokenReview> {}
/** Asks whose token this is. */
export const TokenReview = review<TokenReview>('authentication.k8s.io', 'TokenReview');

const TOKEN_REQUEST = { apiVersion: 'authentication.k8s.io/v1', kind: 'TokenRequest' };

export interface TokenRequest extends WireObject<models.AuthenticationV1TokenRequest> {}
/** Asks for a token of the ServiceAccount that its `metadata` names. A dry run gets none. */
export const TokenRequest: Kind<TokenRequest> = {
  ...ServiceAccount,
  ...TOKEN_REQUEST,
  subresource: 'token',
  unstored: true,
  verbs: ['create'],
  of: (fields) => ({ ...TOKEN_REQUEST, ...fields }) as TokenRequest,
};
