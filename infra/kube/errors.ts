// The errors of the Kubernetes client. A request that got no usable response throws net's `ConnectionError`.

/** The kubeconfig, or a file that it names, cannot be used. The message never quotes a credential. */
export class KubeconfigError extends Error {
  override readonly name = 'KubeconfigError';
}

/** An exec plugin or an OIDC provider gave no credential. */
export class LoginError extends Error {
  override readonly name = 'LoginError';
}

/**
 * - `unreachable`: there was no connection, so nothing was sent.
 * - `unsent`: the connection turned the request away before the server could act on it.
 * - `stale`: a reused connection closed with no byte of an answer, as one does that the server had just given up.
 * - `silent`: pings went unanswered.
 * - `deadline`: the answer took too long.
 * - `broken`: the answer was cut short or made no sense.
 */
export type ConnectionFailure = 'unreachable' | 'unsent' | 'stale' | 'silent' | 'deadline' | 'broken';

/** No usable answer came. Unless the failure is `unreachable` or `unsent`, a write may have landed. */
export class ConnectionError extends Error {
  override readonly name = 'ConnectionError';
  readonly failure: ConnectionFailure;

  constructor(failure: ConnectionFailure, message: string, options?: ErrorOptions) {
    super(message, options);
    this.failure = failure;
  }
}
