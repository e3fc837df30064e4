// Calling a Service in the key's cluster over HTTP. These are only types, which worker/reconcile implements.

/** Which Service to call, and how. */
export interface ServiceOptions {
  name: string;
  /** Default: that of the key. */
  namespace?: string;
  /** The number or the name of one of the Service's ports. */
  port: number | string;
  /** Speak TLS, and verify the Pod's certificate. Default: plain HTTP. */
  tls?: {
    /** The certificates to trust, as PEM. */
    ca: string;
    /** The name that the certificate must have, or false for any that `ca` verifies. Default: `NAME.NAMESPACE.svc`. */
    servername?: string | false;
  };
  /** Sent with every request. */
  headers?: Record<string, string>;
}

/** Options of one request to a Service. */
export interface ServiceRequestOptions {
  /** Text or a Uint8Array is sent as it is. Any other JSON value is encoded, and gets that content type. */
  body?: unknown;
  /** Added to those of the client. */
  headers?: Record<string, string>;
  /** Milliseconds for finding a Pod, connecting and the whole answer. Default: 30 s. */
  timeout?: number;
  /** The longest answer to accept. Default: 16 MiB. At most 64 MiB. */
  maxBytes?: number;
}

/** What a Service answered. */
export interface ServiceResponse {
  status: number;
  text: string;
}

/** A Service, for the length of one run. Its requests go one at a time, over one connection to one of its Pods. */
export interface ServiceClient {
  /**
   * Resolves with an answer of any status, and throws `ServiceUnavailableError` without one. `path` may have a query.
   * Any method but GET and HEAD is a write: it is sent only under the key's lock, and never twice. A dry run shows it,
   * and answers 200 with `{}`.
   */
  request(
    this: void,
    method: 'GET' | 'HEAD' | 'POST' | 'PUT' | 'PATCH' | 'DELETE',
    path: string,
    options?: ServiceRequestOptions,
  ): Promise<ServiceResponse>;
}
