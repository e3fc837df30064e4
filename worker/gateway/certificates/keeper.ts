// Keeps what the gateways share through one Secret in the hub: a self-signed certificate, and a random key. The
// certificate rotates by the clock alone, so that a peer which is down holds up no other.

import { randomBytes } from 'node:crypto';
import { isApiError } from '../../../infra/kube/errors.ts';
import { backoff } from '../../../infra/primitives/waiting.ts';
import { messageOf } from '../../../infra/telemetry/message.ts';
import type { Runtime } from '../../model/runtime.ts';
import { Secret } from '../../sdk/builtin.ts';
import { ListedObject } from '../named-object.ts';
import { RefreshLoop } from '../refresh-loop.ts';
import type { KeyPair } from '../../sdk/certificates.ts';
import { type IssuePolicy, SelfSigned } from './self-signed.ts';
import type { PublishedBundles } from './source.ts';

const KEY_BYTES = 32;
const RECHECK_MS = 60_000;
const PUBLISHED: PublishedBundles = { anywhere: [], holds: () => true };

export interface SharedCredentials {
  pair: KeyPair;
  bundle: string[];
  /** As the Secret has it: base64 of text. */
  key: string;
}

export interface KeeperOptions {
  secret: { namespace: string; name: string };
  /** Whose certificate it is, for messages. */
  title: string;
  policy: IssuePolicy;
  keyField: string;
  /** Whether a key that is lost is put back, as the certificate is. Otherwise removing it rotates it. */
  restoresKey: boolean;
  /** Called after every refresh, which fails if this does. */
  use(credentials: SharedCredentials, isNew: boolean, signal: AbortSignal): void | Promise<void>;
}

export class CredentialKeeper {
  /** The last good ones. */
  current: SharedCredentials | undefined;
  /** Why the last attempt failed, and whether that was for want of a permission. */
  problem: string | undefined;
  isForbidden = false;
  private readonly secret: ListedObject<Secret>;
  private readonly source: SelfSigned;
  private readonly loop: RefreshLoop;
  private watching: Promise<void> | undefined;
  private failures = 0;

  constructor(
    private readonly runtime: Pick<Runtime, 'fleet' | 'log'>,
    private readonly options: KeeperOptions,
  ) {
    const { name, namespace } = options.secret;
    this.secret = new ListedObject(runtime.fleet.home.client, Secret, name, namespace);
    this.source = new SelfSigned(this.secret, options.policy, runtime.log);
    this.loop = new RefreshLoop((signal) => this.refresh(signal));
  }

  async stop(): Promise<void> {
    await this.loop.stop();
    await this.watching;
  }

  private async refresh(signal: AbortSignal): Promise<number> {
    try {
      const { pair, bundle = [], dueAt } = await this.source.refresh(PUBLISHED, signal);
      const credentials = { pair, bundle, key: await this.readKey(signal) };
      const isNew = JSON.stringify(credentials) !== JSON.stringify(this.current);
      this.current = credentials;
      this.watching ??= this.secret.follow(() => this.loop.request(), signal);
      await this.options.use(credentials, isNew, signal);
      [this.failures, this.isForbidden, this.problem] = [0, false, undefined];
      return Math.min(dueAt - Date.now(), RECHECK_MS);
    } catch (error) {
      // A conflict means that another replica wrote first.
      if (signal.aborted || isApiError(error, 409)) return 0;
      this.isForbidden = isApiError(error, 403);
      const [summary, cause] = [
        `The certificate for ${this.options.title} cannot be updated`,
        messageOf(error),
      ];
      const problem = `${summary}: ${cause}`;
      if (problem !== this.problem) this.runtime.log.warn({ cause }, summary);
      this.problem = problem;
      return backoff(++this.failures, 1000, RECHECK_MS);
    }
  }

  private async readKey(signal: AbortSignal): Promise<string> {
    const { keyField, restoresKey } = this.options;
    const secret = (await this.secret.read(signal)) ?? (await this.secret.create(signal));
    const stored = secret.data?.[keyField];
    if (stored && Buffer.byteLength(stored, 'base64') >= KEY_BYTES) return stored;
    const key = (restoresKey && this.current?.key) || btoa(randomBytes(KEY_BYTES).toString('base64url'));
    const patch = { metadata: {}, data: { [keyField]: key } };
    await this.secret.patch(secret, patch, signal);
    return key;
  }
}
