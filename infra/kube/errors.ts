// The errors of the Kubernetes client. A request that got no usable response throws net's `ConnectionError`.

/** The API server refused a request. */
export class ApiError extends Error {
  override readonly name = 'ApiError';
  /** The HTTP status, such as 404 or 409. */
  readonly status: number;
  /** The API server's word for the cause, such as `AlreadyExists` or `Conflict`. */
  readonly reason: string;
  /** How long the server asked the client to wait, if it did. */
  readonly retryAfterMs: number | undefined;
  /** With the 410 of a list's page: a token that goes on from the same place, at the latest version. */
  continueToken: string | undefined;

  constructor(status: number, reason: string, message: string, retryAfterMs?: number) {
    super(message);
    this.status = status;
    this.reason = reason;
    this.retryAfterMs = retryAfterMs;
  }
}

/** Whether `error` is a refusal by the API server, with one of `statuses` if any are given. */
export function isApiError(error: unknown, ...statuses: number[]): error is ApiError {
  return error instanceof ApiError && (statuses.length === 0 || statuses.includes(error.status));
}

/** A Service gave no answer. An answer of any status is not an error. */
export class ServiceUnavailableError extends Error {
  override readonly name = 'ServiceUnavailableError';
  /**
   * `NoEndpoints`: the Service, its port or a ready Pod is missing. `Unreachable`: no Pod could be connected to, or
   * trusted. After those, no write has been sent. After `NoAnswer`, it may have landed.
   */
  readonly reason: 'NoEndpoints' | 'Unreachable' | 'NoAnswer';

  constructor(reason: ServiceUnavailableError['reason'], message: string) {
    super(message);
    this.reason = reason;
  }
}

/** The kubeconfig, or a file that it names, cannot be used. The message never quotes a credential. */
export class KubeconfigError extends Error {
  override readonly name = 'KubeconfigError';
}

/** An exec plugin or an OIDC provider gave no credential. */
export class LoginError extends Error {
  override readonly name = 'LoginError';
}
