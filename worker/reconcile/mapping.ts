// Calls the `map` function of a watched source or a trigger, with a time limit and checks on its keys.
import type { Stored } from '../../infra/kube/types.ts';
import { settlesWithin } from '../../infra/primitives/waiting.ts';
import type { Cluster } from '../model/cluster.ts';
import { checkedKey } from '../model/key.ts';
import type { Reader } from '../sdk/context.ts';
import type { Controller } from '../sdk/controller.ts';
import { declaredKind } from '../sdk/declarations.ts';
import type { ObjectKey } from '../sdk/kind.ts';
import { guarded } from '../sdk/secret-metadata.ts';
import type { Source } from '../sdk/sources.ts';
import type { ScheduleTrigger } from '../sdk/triggers.ts';

const MAP_TIMEOUT_MS = 10_000;

export interface Mapping {
  source: Source;
  object: Stored;
}

export type MapToKeys = (mapping: Mapping) => Promise<string[]>;

export function mapperOf(controller: Controller, cluster: Cluster, mirror: Reader): MapToKeys {
  return async ({ source, object }) => {
    const guardedObject = guarded(declaredKind(controller, source.kind)!, object);
    return checkedKeys(controller, cluster, source.map!(guardedObject, mirror));
  };
}

/** The keys that a schedule runs at one of its times. */
export async function scheduledKeys(
  controller: Controller,
  cluster: Cluster,
  trigger: ScheduleTrigger,
  time: Date,
  mirror: Reader,
): Promise<string[]> {
  const keys = trigger.map ? trigger.map(new Date(time), mirror) : [{ name: controller.name }];
  return checkedKeys(controller, cluster, keys);
}

/** Waits for what a `map` has returned, and gives its keys as text. */
export async function checkedKeys(
  controller: Controller,
  cluster: Cluster,
  result: ObjectKey[] | Promise<ObjectKey[]>,
  timeoutMs = MAP_TIMEOUT_MS,
): Promise<string[]> {
  if (result instanceof Promise && !(await settlesWithin(result, timeoutMs))) {
    throw new Error(`it took over ${timeoutMs / 1000} s`);
  }
  const keys = await result;
  if (!Array.isArray(keys)) throw new TypeError('it must return an array of keys');
  return keys.flatMap((key) => checkedKey(controller, cluster, key) ?? []);
}
