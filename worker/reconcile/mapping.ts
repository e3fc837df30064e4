// Calls the `map` function of a watched source, as a watcher and a plan do, with a time limit and checks on its keys.
import type { Stored } from '../../infra/kube/types.ts';
import { settlesWithin } from '../../infra/primitives/waiting.ts';
import type { Cluster } from '../model/cluster.ts';
import { checkedKey } from '../model/key.ts';
import type { Reader } from '../sdk/context.ts';
import type { Controller } from '../sdk/controller.ts';
import { declaredKind } from '../sdk/declarations.ts';
import { guarded } from '../sdk/secret-metadata.ts';
import type { Source } from '../sdk/sources.ts';

const MAP_TIMEOUT_MS = 10_000;

export interface Mapping {
  source: Source;
  object: Stored;
}

export type MapToKeys = (mapping: Mapping) => Promise<string[]>;

export function mapperOf(controller: Controller, cluster: Cluster, mirror: Reader): MapToKeys {
  return async ({ source, object }) => {
    const result = source.map!(guarded(declaredKind(controller, source.kind)!, object), mirror);
    if (result instanceof Promise && !(await settlesWithin(result, MAP_TIMEOUT_MS))) {
      throw new Error(`it took over ${MAP_TIMEOUT_MS / 1000} s`);
    }
    const keys = await result;
    if (!Array.isArray(keys)) throw new TypeError('it must return an array of keys');
    return keys.flatMap((key) => checkedKey(controller, cluster, key) ?? []);
  };
}
