import { invalid } from '../problem.ts';
import type { StackSpec } from '../resources.ts';
import type { References } from './references.ts';

const MAX_DEPTH = 64;

/** Plain configuration. `configRef` wins over `config`. */
export async function resolveConfig(spec: StackSpec, refs: References): Promise<Record<string, unknown>> {
  const config = new Map(Object.entries(spec.config ?? {}));
  for (const [key, value] of config) {
    const problem = valueProblem(value);
    if (problem) throw invalid(`spec.config.${key} ${problem}`);
  }
  for (const [key, ref] of Object.entries(spec.configRef ?? {})) {
    const field = `spec.configRef.${key}`;
    const text = await refs.value(field, 'ConfigMap', ref);
    const value = ref.json ? parseJson(text) : text;
    const problem = value === undefined ? 'is not JSON' : valueProblem(value);
    if (problem) throw refs.unusable(field, `the key ${ref.key} of ConfigMap ${ref.name} ${problem}`);
    config.set(key, value);
  }
  return Object.fromEntries(config);
}

/** Secret configuration. `secretsRef` wins over `secrets`. */
export async function resolveSecrets(spec: StackSpec, refs: References): Promise<Record<string, string>> {
  const secrets = new Map(Object.entries(spec.secrets ?? {}));
  for (const [key, ref] of Object.entries(spec.secretsRef ?? {})) {
    secrets.set(key, await refs.resolve(`spec.secretsRef.${key}`, ref));
  }
  return Object.fromEntries(secrets);
}

function parseJson(text: string): unknown {
  try {
    return JSON.parse(text.replace(/^\uFEFF/, ''));
  } catch {
    return undefined;
  }
}

/** Why a JSON value would not reach Pulumi as it was written. A long id would arrive rounded. */
export function valueProblem(value: unknown, depth = 0): string | undefined {
  if (typeof value === 'bigint' || (typeof value === 'number' && Math.abs(value) > Number.MAX_SAFE_INTEGER)) {
    return 'has a number too large to keep exactly: write it as a string';
  }
  if (typeof value !== 'object' || value === null) return undefined;
  if (depth >= MAX_DEPTH) return `is nested more than ${MAX_DEPTH} deep`;
  for (const item of Object.values(value)) {
    const problem = valueProblem(item, depth + 1);
    if (problem) return problem;
  }
  return undefined;
}
