import type { Context } from 'longshore';
import type { PulumiInputs } from '../pulumi/types.ts';
import type { Stack } from '../resources.ts';
import { resolveConfig, resolveSecrets } from './config.ts';
import { resolveEnvironment } from './environment.ts';
import { References } from './references.ts';

/** A Stack's configuration and variables as plain values. `stack` must have been read live. Throws `StackProblem`. */
export async function resolveInputs(
  { metadata, spec }: Stack,
  ctx: Pick<Context, 'get' | 'event'>,
): Promise<PulumiInputs> {
  const refs = new References(ctx, metadata.namespace!);
  const config = await resolveConfig(spec, refs);
  const secrets = await resolveSecrets(spec, refs);
  const variables = [...(await resolveEnvironment(spec, refs, ctx))];
  return {
    config,
    secrets,
    env: Object.fromEntries(variables.map(([name, { value }]) => [name, value])),
    sensitive: variables.flatMap(([, { value, isSecret }]) => (isSecret && value ? [value] : [])),
  };
}
