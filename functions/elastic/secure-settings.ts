// Gathers the Secrets in `secureSettings` into one, from which a Pod builds its keystore as it starts.
import { randomUUID } from 'node:crypto';
import { type Context, type ObjectMeta, Secret, TerminalError } from 'longshore';
import type { SecureSettings } from './schema.ts';

/** It is random, because a digest in a Pod's annotations would let whoever reads Pods test guesses at the values. */
const REVISION = 'longshore.dev/revision';

export interface Keystore {
  /** The Secret that holds the settings, each under its own name. */
  secretName: string;
  settings: string[];
  /** Changes when a value does. */
  revision: string;
}

/** The settings, in base64. Throws if one is missing, since a node that restarted without it might not work. */
export async function readSecureSettings(
  sources: SecureSettings = [],
  ctx: Context,
): Promise<Record<string, string>> {
  const settings = new Map<string, string>();
  for (const [index, { secretName, entries = [] }] of sources.entries()) {
    const fail = (message: string): never => {
      throw new TerminalError(`spec.secureSettings[${index}]: ${message}`, { reason: 'BadSecureSettings' });
    };
    const secret = (await ctx.get(Secret, secretName)) ?? fail(`the Secret ${secretName} does not exist`);
    const data = new Map(Object.entries(secret.data ?? {}));
    for (const { key, path } of entries.length > 0
      ? entries
      : [...data.keys()].map((key) => ({ key, path: key }))) {
      const name = path || key;
      if (!/^\w[\w.-]*$/.test(name)) fail(`${name} is not the name of a setting`);
      settings.set(name, data.get(key) ?? fail(`the Secret ${secretName} has no key ${key}`));
    }
  }
  return Object.fromEntries(settings);
}

/** With no settings it writes nothing, and leaves an earlier Secret for the Pods that still mount it. */
export async function applySecureSettings(
  metadata: ObjectMeta,
  data: Record<string, string>,
  ctx: Context,
): Promise<Keystore | undefined> {
  const settings = Object.keys(data).sort();
  if (settings.length === 0) return undefined;
  const current = await ctx.get(Secret, metadata.name);
  const isSame = settings.every((name) => current?.data?.[name] === data[name]);
  const revision = (isSame && current?.metadata.annotations?.[REVISION]) || randomUUID();
  await ctx.apply(Secret.of({ metadata: { ...metadata, annotations: { [REVISION]: revision } }, data }));
  return { secretName: metadata.name, settings, revision };
}
