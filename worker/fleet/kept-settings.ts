// A cluster's settings Secret has no data, and belongs to Longshore alone. A kubeconfig's cluster has its settings only
// there. A registration's Secret may be replaced by the tool that owns it, so the annotations that restrict its cluster
// are copied there, and apply wherever the registration is silent. Only a stated value changes one: absence never does.

import { isApiError } from '../../infra/kube/errors.ts';
import { getListed } from '../../infra/kube/reads.ts';
import type { ApiRequest, Collection, KubeClient, ObjectMeta, Stored } from '../../infra/kube/types.ts';
import { hexDigest } from '../../infra/primitives/digest.ts';
import { backoff, pause } from '../../infra/primitives/waiting.ts';
import type { Logger } from '../../infra/telemetry/log.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import type { Cluster } from '../model/cluster.ts';
import { Secret } from '../sdk/builtin.ts';
import { ALL_NAMESPACES, MODE_ANNOTATION, NAMESPACES_ANNOTATION, TYPE_LABEL } from './cluster-secret.ts';
import type { MayWrite } from './write-access.ts';

/** Each with the value that means the same as none. A lost grant or profile only takes access away, so neither is kept. */
const KEPT: Record<string, string | undefined> = {
  [MODE_ANNOTATION]: 'active',
  [NAMESPACES_ANNOTATION]: ALL_NAMESPACES,
  'longshore.dev/rate': undefined,
  'longshore.dev/burst': undefined,
  'longshore.dev/in-flight': undefined,
};
/** How long a value that was never stored waits for its deleted Secret to come back. */
const RECREATION_MS = 600_000;
const FIELD_MANAGER = 'longshore-settings';

type Annotations = Record<string, string>;
type SecretKey = Pick<ObjectMeta, 'namespace' | 'name'>;

export type Settings = Pick<ObjectMeta, 'labels' | 'annotations'>;

/** The label's value is `context` for a kubeconfig's cluster, and `settings` for a registration. */
export function settingsSecretsIn(namespace: string | undefined): Collection {
  const labelSelector = `${TYPE_LABEL} in (context,settings)`;
  return { type: Secret, namespace, labelSelector, metadataOnly: true };
}

export function isOfContext({ labels }: ObjectMeta): boolean {
  return labels?.[TYPE_LABEL] === 'context';
}

/** It is named after the registration's Secret and not the cluster, which Argo CD may rename in the same update. */
export function settingsKeyOf({ namespace, name }: SecretKey): SecretKey {
  return { namespace, name: `longshore-settings-${name.length > 200 ? hexDigest(name).slice(0, 16) : name}` };
}

export function keyText({ namespace, name }: SecretKey): string {
  return `${namespace}/${name}`;
}

/** The metadata of a registration's settings Secret. It is listed, since Longshore may not get Secrets. */
export async function readSettingsOf(
  hub: KubeClient,
  registration: SecretKey,
): Promise<Stored['metadata'] | undefined> {
  const { namespace, name } = settingsKeyOf(registration);
  return (await getListed(hub, settingsSecretsIn(namespace), name))?.metadata;
}

/** Copies what a registration states, at once. Resolves to false if the client may not. */
export async function keepSettings(hub: KubeClient, registration: ObjectMeta): Promise<boolean> {
  for (let attempt = 1; ; attempt++) {
    try {
      const stored = await readSettingsOf(hub, registration);
      const changed = statedIn(registration).filter(([name, value]) => value !== heldIn(stored, name));
      if (changed.length > 0)
        await hub.request(keepRequest(registration, stored, Object.fromEntries(changed)));
      return true;
    } catch (error) {
      if (isApiError(error, 403)) return false;
      // A running Longshore copies them too.
      if (!isApiError(error, 409) || attempt === 3) throw error;
    }
  }
}

/** For a registration that has been removed on purpose, so that the next one of its name starts afresh. */
export async function forgetSettings(hub: KubeClient, registration: SecretKey): Promise<void> {
  try {
    const stored = await readSettingsOf(hub, registration);
    if (!stored) return;
    const { namespace, name, uid } = stored;
    await hub.request({ method: 'DELETE', type: Secret, namespace, name, body: { preconditions: { uid } } });
  } catch (error) {
    if (!isApiError(error, 403, 404, 409)) throw error;
  }
}

function statedIn({ annotations = {} }: Settings): [string, string][] {
  return Object.entries(annotations).filter(([name]) => Object.hasOwn(KEPT, name));
}

function heldIn(stored: Settings | undefined, name: string): string | undefined {
  return stored?.annotations?.[name] ?? KEPT[name];
}

function keepRequest(
  registration: SecretKey,
  stored: ObjectMeta | undefined,
  annotations: Annotations,
): ApiRequest {
  const { namespace, name } = settingsKeyOf(registration);
  const target = { type: Secret, namespace, query: { fieldManager: FIELD_MANAGER } };
  if (stored) {
    const body = { metadata: { resourceVersion: stored.resourceVersion, annotations } };
    return { ...target, method: 'PATCH', patchType: 'merge', name, body };
  }
  const metadata = { namespace, name, labels: { [TYPE_LABEL]: 'settings' }, annotations };
  return { ...target, method: 'POST', body: Secret.of({ metadata }) };
}

interface KeeperDeps {
  home: Cluster;
  isBrief: boolean | undefined;
  log: Logger;
  signal: AbortSignal;
  mayWrite: MayWrite;
}

/** An annotation that this process has seen on a registration, and not yet on its settings Secret. */
interface PendingValue {
  value: string;
  /** Whether the registration still has it. */
  isStated: boolean;
  /** What the settings Secret held when it last did. Any other value there is newer than this one. */
  over?: { held: string | undefined };
}

interface PendingSettings {
  registration: SecretKey;
  values: Map<string, PendingValue>;
  stored?: ObjectMeta | undefined;
  /** Since when the registration has been missing. */
  goneAt?: number | undefined;
  failures: number;
  /** Undefined until `sync` has compared it with the settings Secret. */
  notBefore?: number;
}

/**
 * Copies the annotations that others put on registrations. Until a copy shows, the process goes by what it has seen.
 * Each value is written only until it shows once, so that processes with different views do not fight.
 */
export class SettingsKeeper {
  readonly #deps: KeeperDeps;
  readonly #pending = new Map<string, PendingSettings>();
  #isWriting = false;

  constructor(deps: KeeperDeps) {
    this.#deps = deps;
  }

  /** Takes every version of a registration that arrives, however soon the next follows. */
  note(metadata: ObjectMeta): void {
    const registration = { namespace: metadata.namespace, name: metadata.name };
    const pending = this.#pending.get(keyText(registration));
    const values = pending?.values ?? new Map<string, PendingValue>();
    for (const each of values.values()) each.isStated = false;
    for (const [name, value] of statedIn(metadata)) values.set(name, { value, isStated: true });
    if (!pending && values.size > 0)
      this.#pending.set(keyText(registration), { registration, values, failures: 0 });
  }

  /** Drops what has been stored, and starts to store the rest. Both arguments are by `keyText`. */
  sync(registrations: ReadonlySet<string>, stored: ReadonlyMap<string, ObjectMeta>): void {
    const now = performance.now();
    for (const [key, pending] of this.#pending) {
      pending.stored = stored.get(keyText(settingsKeyOf(pending.registration)));
      pending.notBefore ??= now;
      pending.goneAt = registrations.has(key) ? undefined : (pending.goneAt ?? now);
      for (const [name, each] of pending.values) {
        const held = heldIn(pending.stored, name);
        if (each.isStated || !each.over) each.over = { held };
        if (held === each.value || held !== each.over.held) pending.values.delete(name);
      }
      if (pending.values.size === 0 || now - (pending.goneAt ?? now) > RECREATION_MS)
        this.#pending.delete(key);
    }
    if (!this.#isWriting && !this.#deps.isBrief && this.#pending.size > 0) void this.#writeAll();
  }

  /** The annotations of a registration that are yet to be stored. */
  pendingOf(registration: SecretKey): Annotations {
    const values = this.#pending.get(keyText(registration))?.values ?? [];
    return Object.fromEntries([...values].map(([name, { value }]) => [name, value]));
  }

  async #writeAll(): Promise<void> {
    const { signal } = this.#deps;
    this.#isWriting = true;
    while (this.#pending.size > 0 && !signal.aborted) {
      for (const pending of this.#pending.values()) {
        if (pending.goneAt === undefined && performance.now() >= (pending.notBefore ?? Infinity))
          await this.#write(pending);
      }
      await pause(250, signal);
    }
    this.#isWriting = false;
  }

  async #write(pending: PendingSettings): Promise<void> {
    const { home, log, signal, mayWrite } = this.#deps;
    const { registration, stored } = pending;
    try {
      if (!(await mayWrite(stored ? 'patch' : 'create', registration.namespace!))) return;
      const annotations = this.pendingOf(registration);
      if (Object.keys(annotations).length === 0 || pending.goneAt !== undefined) return;
      await home.client.request({ ...keepRequest(registration, stored, annotations), signal });
      pending.failures = 0;
    } catch (error) {
      // The first failures may only mean that another process was quicker.
      if (++pending.failures === 3 && !signal.aborted)
        log.warn(
          { secret: keyText(registration), problem: messageOf(error) },
          "Cannot keep a cluster's settings",
        );
    } finally {
      pending.notBefore = performance.now() + backoff(pending.failures + 1, 500, 60_000);
    }
  }
}
