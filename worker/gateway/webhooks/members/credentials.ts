// What the gateways share, through one Secret in the hub, in order to answer members: a self-signed certificate, and the
// key that signs each member's paths.
//
// A member's API server has no credential for a webhook, so the path is one: `/MEMBER/SIGNATURE/validate/NAME`. Only that
// member is given it. Each path has its own signature, since one in a CRD is shown to all who share the cluster.
//
// The certificate rotates as the hub's does, but by the clock alone, so that a member which is down holds up no other.

import { createHmac, randomBytes, timingSafeEqual } from 'node:crypto';
import { isApiError } from '../../../../infra/kube/errors.ts';
import { hexDigest } from '../../../../infra/primitives/digest.ts';
import { backoff } from '../../../../infra/primitives/waiting.ts';
import { messageOf } from '../../../../infra/telemetry/message.ts';
import type { InstallationIdentity } from '../../../manifests/admission.ts';
import { memberSecretName } from '../../../manifests/webhooks.ts';
import type { Runtime } from '../../../model/runtime.ts';
import { Secret } from '../../../sdk/builtin.ts';
import type { KeyPair } from '../../certificates/pem.ts';
import { type IssuePolicy, SelfSigned } from '../../certificates/self-signed.ts';
import type { PublishedBundles } from '../../certificates/source.ts';
import { ListedObject } from '../../named-object.ts';
import { SyncLoop } from './sync-loop.ts';

const KEY_FIELD = 'paths.key';
const KEY_BYTES = 32;
const RECHECK_MS = 60_000;
const PUBLISHED: PublishedBundles = { anywhere: [], holds: () => true };
const SIGNED_PATH = /^\/([\da-f]{32})\/([\da-f]{32})(\/.+)$/;

export interface MemberCredentials {
  pair: KeyPair;
  bundle: string[];
  /** Base64. */
  key: string;
}

/** Stands for a member in its paths. It is hex, because each segment of a Service's path must be a DNS name. */
export function handleOf(memberId: string): string {
  return hexDigest(memberId);
}

export function signedPath({ key }: MemberCredentials, handle: string, path: string): string {
  const signature = createHmac('sha256', key).update(`${handle}${path}`).digest('hex').slice(0, 32);
  return `/${handle}/${signature}${path}`;
}

/** Undefined unless `signedPath` made it. */
export function verifiedPath(
  credentials: MemberCredentials,
  given: string,
): { handle: string; path: string } | undefined {
  const [, handle, , path] = SIGNED_PATH.exec(given) ?? [];
  if (!handle || !path) return undefined;
  const isSigned = timingSafeEqual(Buffer.from(signedPath(credentials, handle, path)), Buffer.from(given));
  return isSigned ? { handle, path } : undefined;
}

export class CredentialKeeper {
  /** The last good ones. */
  current: MemberCredentials | undefined;
  /** Whether the last attempt failed for want of a permission. */
  isForbidden = false;
  private readonly secret: ListedObject<Secret>;
  private readonly source: SelfSigned;
  private readonly loop: SyncLoop;
  private watching: Promise<void> | undefined;
  private failures = 0;
  private logged: string | undefined;

  constructor(
    private readonly runtime: Pick<Runtime, 'fleet' | 'log'>,
    identity: InstallationIdentity,
    policy: IssuePolicy,
    private readonly changed: (credentials: MemberCredentials) => void,
  ) {
    const { client } = runtime.fleet.home;
    this.secret = new ListedObject(client, Secret, memberSecretName(identity), identity.systemNamespace);
    this.source = new SelfSigned(this.secret, policy, runtime.log);
    this.loop = new SyncLoop((signal) => this.sync(signal));
  }

  async stop(): Promise<void> {
    await this.loop.stop();
    await this.watching;
  }

  private async sync(signal: AbortSignal): Promise<number> {
    try {
      const { pair, bundle = [], dueAt } = await this.source.refresh(PUBLISHED, signal);
      const credentials = { pair, bundle, key: await this.readKey(signal) };
      const isNew = JSON.stringify(credentials) !== JSON.stringify(this.current);
      [this.current, this.failures, this.isForbidden, this.logged] = [credentials, 0, false, undefined];
      if (isNew) this.changed(credentials);
      this.watching ??= this.secret.follow(() => this.loop.request(), signal);
      return Math.min(dueAt - Date.now(), RECHECK_MS);
    } catch (error) {
      // A conflict means that another replica wrote first.
      if (signal.aborted || isApiError(error, 409)) return 0;
      this.isForbidden = isApiError(error, 403);
      const cause = messageOf(error);
      if (cause !== this.logged)
        this.runtime.log.warn({ cause }, "The certificate for the members' webhooks cannot be updated");
      this.logged = cause;
      return backoff(++this.failures, 1000, RECHECK_MS);
    }
  }

  /** A key that is lost is put back, as the certificate is, since every member's paths depend on it. */
  private async readKey(signal: AbortSignal): Promise<string> {
    const secret = (await this.secret.read(signal)) ?? (await this.secret.create(signal));
    const stored = secret.data?.[KEY_FIELD];
    if (stored && Buffer.byteLength(stored, 'base64') >= KEY_BYTES) return stored;
    const key = this.current?.key ?? randomBytes(KEY_BYTES).toString('base64');
    const patch = { metadata: {}, data: { [KEY_FIELD]: key } };
    await this.secret.patch(secret, patch, signal);
    return key;
  }
}
