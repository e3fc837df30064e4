import type { Context } from 'longshore';
import { isVariableName } from '../pulumi/settings.ts';
import type { StackSpec } from '../resources.ts';
import type { References, StoreKind } from './references.ts';

export interface Variable {
  value: string;
  isSecret: boolean;
}

/** Linux starts no program that has a longer `NAME=value`. */
const MAX_VARIABLE_BYTES = 128 * 1024 - 1;

/** Later fields win: `envs`, `envSecrets`, `accessTokenSecret`, `envRefs`. */
export async function resolveEnvironment(
  spec: StackSpec,
  refs: References,
  ctx: Pick<Context, 'event'>,
): Promise<Map<string, Variable>> {
  const variables = new Map<string, Variable>();

  function set(field: string, name: string, value: string, isSecret: boolean): void {
    if (value.includes('\0')) throw refs.unusable(field, `the variable ${name} cannot hold a NUL`);
    if (Buffer.byteLength(`${name}=${value}`) > MAX_VARIABLE_BYTES) {
      throw refs.unusable(field, `the variable ${name} must be under 128 KiB`);
    }
    variables.set(name, { value, isSecret });
  }

  async function setAll(field: string, kind: StoreKind, name: string): Promise<void> {
    const keys = await refs.keys(field, kind, name);
    for (const key of keys.filter(isVariableName)) {
      set(field, key, await refs.value(field, kind, { name, key }), kind === 'Secret');
    }
    // The object may serve other uses too, with keys such as ca.crt.
    const skipped = keys.filter((each) => !isVariableName(each));
    if (skipped.length === 0) return;
    const message = `${field}: these keys of ${kind} ${name} are not names of variables: ${skipped.join(', ')}`;
    ctx.event({ type: 'Warning', reason: 'VariablesSkipped', message });
  }

  for (const [index, name] of (spec.envs ?? []).entries()) {
    await setAll(`spec.envs[${index}]`, 'ConfigMap', name);
  }
  for (const [index, name] of (spec.envSecrets ?? []).entries()) {
    await setAll(`spec.envSecrets[${index}]`, 'Secret', name);
  }
  if (spec.accessTokenSecret) {
    const field = 'spec.accessTokenSecret';
    const token = await refs.value(field, 'Secret', { name: spec.accessTokenSecret, key: 'accessToken' });
    set(field, 'PULUMI_ACCESS_TOKEN', token.trim(), true);
  }
  for (const [name, ref] of Object.entries(spec.envRefs ?? {})) {
    const field = `spec.envRefs.${name}`;
    set(field, name, await refs.resolve(field, ref), ref.type === 'Secret');
  }
  return variables;
}
