// What `pulumi stack export` tells. It decrypts nothing, so no secret of the state reaches the worker.
import { createHash } from 'node:crypto';
import { z } from 'longshore';
import { failed } from './early-exit.ts';
import { MASK, type Redactor } from './redactor.ts';
import type { PendingOperation } from './types.ts';

/** Pulumi marks special values with this key. */
const SIGNATURE = '4dabf18193072939515e22adb298388d';
const SECRET = '1b47061264138c4ac30d75fd1eb44270';
const MAX_DEPTH = 50;
const OMITTED = '[too large]';

const SecretsProvider = z.object({
  type: z.string(),
  state: z
    .object({ salt: z.string().optional(), url: z.string().optional(), encryptedkey: z.string().optional() })
    .nullish(),
});

const Export = z.object({
  deployment: z
    .object({
      manifest: z.object({ time: z.string().optional() }).nullish(),
      secrets_providers: SecretsProvider.nullish(),
      resources: z
        .array(
          z.object({
            urn: z.string(),
            type: z.string(),
            parent: z.string().optional(),
            outputs: z.record(z.string(), z.unknown()).nullish(),
          }),
        )
        .nullish(),
      pending_operations: z
        .array(z.object({ type: z.string(), resource: z.object({ urn: z.string() }) }))
        .nullish(),
    })
    .nullish(),
});

export interface State {
  secretsProvider: z.output<typeof SecretsProvider> | undefined;
  outputs: Record<string, unknown>;
  pending: PendingOperation[];
  /**
   * The URNs to refresh when pending operations are cleared. The root is always among them, since an empty list would
   * refresh everything.
   */
  unsettled: string[];
  /** Identifies these pending operations, so that consent to clear them does not cover a later interruption. */
  token: string;
}

export function parseState(text: string): State {
  let deployment;
  try {
    ({ deployment } = Export.parse(JSON.parse(text)));
  } catch {
    throw failed('pulumi stack export printed something other than a state');
  }
  const pending = (deployment?.pending_operations ?? []).map(({ type, resource }) => ({
    type,
    urn: resource.urn,
  }));
  const root = deployment?.resources?.find(({ type, parent }) => type === 'pulumi:pulumi:Stack' && !parent);
  const identity = JSON.stringify([deployment?.manifest?.time, pending]);
  return {
    secretsProvider: deployment?.secrets_providers ?? undefined,
    outputs: root?.outputs ?? {},
    pending,
    unsettled: (deployment?.resources ?? [])
      .filter((resource) => resource === root || pending.some(({ urn }) => urn === resource.urn))
      .map(({ urn }) => urn),
    // The letter keeps YAML from reading it as a number.
    token: `p${createHash('sha256').update(identity).digest('hex').slice(0, 11)}`,
  };
}

/** Masks what Pulumi marks as secret, at any depth, and what the Stack read from Secrets. */
export function publicOutputs(outputs: Record<string, unknown>, redactor: Redactor): Record<string, unknown> {
  function mask(value: unknown, depth: number): unknown {
    if (typeof value === 'string') return redactor.output(value);
    if (typeof value !== 'object' || value === null) return value;
    if (depth > MAX_DEPTH) return OMITTED;
    if (Array.isArray(value)) return value.map((item) => mask(item, depth + 1));
    if ((value as Record<string, unknown>)[SIGNATURE] === SECRET) return MASK;
    return Object.fromEntries(
      Object.entries(value).map(([key, item]) => [redactor.output(key), mask(item, depth + 1)]),
    );
  }
  return mask(outputs, 0) as Record<string, unknown>;
}
