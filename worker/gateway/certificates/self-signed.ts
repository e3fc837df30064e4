import type { KubeClient, Stored } from '../../../infra/kube/types.ts';
import type { Logger } from '../../../infra/telemetry/log.ts';
import { type InstallationIdentity, secretName } from '../../manifests/webhooks.ts';
import { Secret } from '../../sdk/builtin.ts';
import { NamedObject } from '../named-object.ts';
import { certificatesIn, pairProblem } from './pem.ts';
import { advance, dueAt, type Policy, type Rotation, startOver, type Step } from './rotation.ts';
import type { Certificates, CertificateSource, Published } from './source.ts';

const STEP_ANNOTATION = 'longshore.dev/next-step';
const ROTATE_ANNOTATION = 'longshore.dev/rotate';

/** A CA and certificate that replicas share through one Secret. Writes are conditional, so one replica wins each step. */
export class SelfSigned implements CertificateSource {
  readonly #secret: NamedObject<Secret>;
  readonly #policy: Policy;
  readonly #log: Logger;
  /** Puts a deleted or damaged Secret back as it was, so that no API server notices. */
  #lastGood: Rotation | undefined;

  constructor(client: KubeClient, identity: InstallationIdentity, policy: Policy, log: Logger) {
    this.#secret = new NamedObject(client, Secret, secretName(identity), identity.systemNamespace);
    this.#policy = policy;
    this.#log = log;
  }

  async refresh(published: Published, signal: AbortSignal): Promise<Certificates> {
    const secret = (await this.#secret.read(signal)) ?? (await this.#secret.create(signal));
    const stored = decode(secret);
    const step = await this.#stepFrom(stored, published);
    if (step) await this.#secret.patch(secret, encode(step.rotation), signal);
    if (step?.event) this.#log.info({ secret: secret.metadata.name }, step.event);
    const rotation = step?.rotation ?? stored;
    this.#lastGood = rotation;
    return { pair: rotation.current, bundle: rotation.bundle, dueAt: dueAt(rotation, this.#policy) };
  }

  follow(changed: () => void, signal: AbortSignal): Promise<void> {
    return this.#secret.follow(changed, signal);
  }

  async #stepFrom(stored: Rotation, published: Published): Promise<Step | undefined> {
    const problemOf = ({ current, bundle }: Rotation): string | undefined =>
      pairProblem(current, this.#policy.host, bundle);
    const problem = problemOf(stored);
    if (!problem) return advance(stored, this.#policy, published.holds(stored.bundle));
    if (this.#lastGood && !problemOf(this.#lastGood)) {
      return { rotation: this.#lastGood, event: `Restored the webhook certificate's Secret: ${problem}` };
    }
    return {
      rotation: await startOver(this.#policy, [...stored.bundle, ...published.anywhere], stored.current),
      event: `Issued a webhook certificate${stored.current.cert ? `: ${problem}` : ''}`,
    };
  }
}

function decode({ data = {}, metadata: { annotations = {} } }: Stored<Secret>): Rotation {
  const text = (key: string): string => Buffer.from(data[key] ?? '', 'base64').toString();
  return {
    current: { cert: text('tls.crt'), key: text('tls.key') },
    next: data['next.crt'] ? { cert: text('next.crt'), key: text('next.key') } : undefined,
    bundle: certificatesIn(text('ca.crt')),
    stepAt: Date.parse(annotations[STEP_ANNOTATION] ?? '') || undefined,
    requested: ROTATE_ANNOTATION in annotations,
  };
}

/** As a merge patch, in which null removes. */
function encode({ current, next, bundle, stepAt, requested }: Rotation): object {
  const base64 = (text?: string): string | null => (text ? Buffer.from(text).toString('base64') : null);
  return {
    metadata: {
      annotations: {
        [STEP_ANNOTATION]: stepAt ? new Date(stepAt).toISOString() : null,
        [ROTATE_ANNOTATION]: requested ? 'true' : null,
      },
    },
    data: {
      'tls.crt': base64(current.cert),
      'tls.key': base64(current.key),
      'ca.crt': base64(bundle.join('')),
      'next.crt': base64(next?.cert),
      'next.key': base64(next?.key),
    },
  };
}
