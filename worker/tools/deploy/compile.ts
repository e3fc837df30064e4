// Makes a bundle of a module and all that it imports. It is loaded once, as a worker will load it, to learn its needs.
import { basename } from 'node:path';
import { messageOf } from '../../../infra/telemetry/message.ts';
import { evaluate, importsOf, ScriptTimers } from '../../manager/deployed/evaluate.ts';
import { admissionsOf, type Definition, isController, resourcesOf } from '../../manifests/crds.ts';
import { encodeDeclarations } from '../../manifests/declarations.ts';
import { checkSize, MOST_UNPACKED_BYTES, packBundle, type PackedBundle } from '../../model/bundle.ts';
import { bundleScript } from '../build/bundle.ts';

export interface Compiled {
  bundle: PackedBundle;
  definitions: Definition[];
  /** That of its first controller, else admission, else resource. */
  name: string;
}

export async function compileFunction(module: string, namespaces: string[] | undefined): Promise<Compiled> {
  const script = await bundleScript(module);
  checkSize(Buffer.byteLength(script), MOST_UNPACKED_BYTES, 'uncompressed');
  // Functions read it as they load.
  process.env.WATCH_NAMESPACE = namespaces?.join() ?? '';
  const definitions = await load(script, basename(module)).catch((cause: unknown) => {
    throw new Error(`${module} cannot be loaded: ${messageOf(cause)}`, { cause });
  });
  const named = definitions.find(isController) ?? admissionsOf(definitions)[0];
  return {
    bundle: packBundle({ script, declarations: encodeDeclarations(definitions) }),
    definitions,
    name: named?.name ?? resourcesOf(definitions)[0]!.plural,
  };
}

/** What a function prints as it loads goes to stderr, since stdout may be YAML. */
async function load(script: string, filename: string): Promise<Definition[]> {
  const bundle = { script, filename, setup: undefined };
  const timers = new ScriptTimers(() => undefined);
  const imports = await importsOf(bundle);
  const write = process.stdout.write.bind(process.stdout);
  process.stdout.write = process.stderr.write.bind(process.stderr);
  try {
    return await evaluate(bundle, imports, timers);
  } finally {
    timers.stop();
    process.stdout.write = write;
  }
}
