// What it takes to reach one cluster, like client-go's `rest.Config`. A kubeconfig, a pod's ServiceAccount and a
// tenant's registration are all brought to this one checked form.

import type { DialRoute } from '../net/dial.ts';

/** PEM text, or the absolute path of a file that holds it and is read again now and then. */
export type Pem = { data: string } | { file: string };

export interface ExecConfig {
  apiVersion: string;
  command: string;
  args: string[];
  env: Record<string, string>;
  installHint?: string;
  provideClusterInfo: boolean;
  /** Whether it gets the process's terminal. Default: `Never`. */
  interactiveMode?: 'Never' | 'IfAvailable' | 'Always';
  /** The cluster's `client.authentication.k8s.io/exec` extension. */
  clusterExtension?: unknown;
}

export interface OidcTokens {
  idToken?: string;
  refreshToken?: string;
}

export interface OidcConfig extends OidcTokens {
  /** The kubeconfig file and the entry in it, to which new tokens are written. */
  file: string;
  user: string;
  issuer: string;
  clientId: string;
  clientSecret?: string;
  ca?: Pem;
}

/** Where the Authorization header comes from. An exec plugin may give a client certificate instead. */
export type Login =
  | { type: 'none' }
  | { type: 'token'; token: string }
  | { type: 'tokenFile'; file: string; fallback?: string }
  | { type: 'basic'; username: string; password: string }
  | { type: 'exec'; exec: ExecConfig }
  | { type: 'oidc'; oidc: OidcConfig };

/** What a plugin or an identity provider hands out. */
export interface IssuedCredential {
  token?: string;
  cert?: string;
  key?: string;
  /** In epoch milliseconds; Infinity if it lasts until it is refused. */
  expiresAt: number;
}

/** Gets a new credential. `ca` is the cluster's, which a plugin may ask to be told. */
export type LogIn = (ca: string | undefined, signal: AbortSignal) => Promise<IssuedCredential>;

export interface Impersonation {
  user: string;
  uid?: string;
  groups: string[];
  extra: Record<string, string[]>;
}

/** All that it takes to reach one cluster, already checked. It holds credentials: never log it. */
export interface ClusterConfig extends DialRoute {
  name: string;
  /** Default: the system's trust store. */
  ca?: Pem;
  clientCertificate?: { cert: Pem; key: Pem };
  login: Login;
  impersonate?: Impersonation;
}

/** In milliseconds. */
export interface Timeouts {
  /** For TCP, the proxy and TLS together. */
  connect: number;
  /** For one attempt at a request, or at opening a watch. A list gets twice this. */
  request: number;
  /** How long a connection may leave a ping or a read of one object unanswered. */
  silence: number;
  /** For an exec plugin or an OIDC refresh. */
  login: number;
  /** How often token and certificate files are read again. */
  reread: number;
  /** The least time for which a watch is asked to last. The most is twice this. */
  watch: number;
}

export const DEFAULT_TIMEOUTS: Timeouts = {
  connect: 5000,
  // Just over the 34 s after which the API server gives up on a write.
  request: 35_000,
  silence: 5000,
  login: 30_000,
  reread: 10_000,
  watch: 300_000,
};
