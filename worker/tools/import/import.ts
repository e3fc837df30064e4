// `longshore import`, which prints a TypeScript module with a typed kind for each CRD that it is given.
import { isDeepStrictEqual } from 'node:util';
import { messageOf } from '../../../infra/telemetry/message.ts';
import type { SettingValues } from '../../manager/settings/settings.ts';
import { harmless, print } from '../output.ts';
import type { IMPORT } from '../settings.ts';
import type { Crd } from './crd.ts';
import { renderModule } from './module.ts';
import { readCrds } from './sources.ts';

export async function importKinds(
  { kinds, ...cluster }: SettingValues<typeof IMPORT>,
  sources: string[],
): Promise<void> {
  try {
    const crds: Crd[] = [];
    for (const source of sources) crds.push(...(await readCrds(source, cluster)));
    if (crds.length === 0) {
      const places = sources.map((source) => (source === '-' ? 'standard input' : source));
      throw new Error(`there is no CustomResourceDefinition in ${places.join(', ')}`);
    }
    await print(renderModule(select(crds, kinds)));
  } catch (cause) {
    // A message may quote the CRD.
    throw new Error(harmless(messageOf(cause)), { cause });
  }
}

/** The wanted CRDs, each once. They are sorted, so that the module is the same whatever the order of the sources. */
export function select(crds: Crd[], kinds?: string[]): Crd[] {
  const isNamed = (crd: Crd, word: string): boolean =>
    [crd.kind.toLowerCase(), crd.name].includes(word.toLowerCase());
  const served = crds.filter(({ versions }) => versions.length > 0);
  if (served.length === 0) throw new Error(`the CRD ${crds[0]?.name} serves no version`);
  const missing = kinds?.find((word) => !served.some((crd) => isNamed(crd, word)));
  if (missing) {
    throw new Error(`--kinds: ${missing} is not among ${served.map(({ kind }) => kind).join(', ')}`);
  }
  const byName = new Map<string, Crd>();
  for (const crd of served) {
    if (kinds && !kinds.some((word) => isNamed(crd, word))) continue;
    if (!isDeepStrictEqual(byName.get(crd.name) ?? crd, crd)) {
      throw new Error(`the CRD ${crd.name} is given twice, and the two differ`);
    }
    byName.set(crd.name, crd);
  }
  return [...byName.keys()].sort().map((name) => byName.get(name)!);
}
