// An observer stands for a controller of a candidate in observe mode. To the watchers and the queue it is a controller
// of its own, with a lane of its own. Its runs act under the original's name, so they see the same finalizers, field
// manager and children as the version that writes. All their writes are withheld.
import type { Controller } from '../sdk/controller.ts';

/** No controller's own name has a dot. store/lua/finish.lua has this text too. */
const SUFFIX = '.candidate';

const originals = new WeakMap<Controller, Controller>();

export const observerLane = (controller: string): string => controller + SUFFIX;

export const isObserverLane = (lane: string): boolean => lane.endsWith(SUFFIX);

/** It takes no trigger, and publishes no finding or metric. */
export function observerOf(original: Controller): Controller {
  const name = observerLane(original.name);
  const observer = { ...original, name, triggers: undefined, findings: false, metrics: undefined };
  originals.set(observer, original);
  return observer;
}

/** The controller that a run is made with. Any but an observer acts as itself. */
export function actingAs<C extends Controller>(controller: C): C {
  return (originals.get(controller) as C | undefined) ?? controller;
}
