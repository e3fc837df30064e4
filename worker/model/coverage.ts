// What a process has loaded and where it works. A worker compares its own with what the watchers publish, to say why
// some of its keys would never run.
import { mirrorsOf } from '../sdk/declarations.ts';
import { mirrorId } from './catalog.ts';
import type { Member } from './cluster.ts';
import { type Outline, outlineOf } from './outline.ts';
import type { LoadedController } from './runtime.ts';

export const NO_WATCHER = 'No watcher is running, so changes go unseen';

/** Watchers publish it as JSON. */
export interface Coverage {
  controllers: { outline: Outline; version: string; kinds: string[]; deployedAs?: string | undefined }[];
  /** By member's id. `namespaces` is absent for all. */
  clusters: Record<string, { enabled: string[]; namespaces?: readonly string[] | undefined }>;
}

export function coverageOf(
  controllers: LoadedController[],
  clusters: (Member & { controllers: LoadedController[] })[],
): Coverage {
  return {
    controllers: controllers.map(({ controller, version, deployedAs }) => ({
      outline: outlineOf(controller),
      version,
      kinds: mirrorsOf(controller).map(mirrorId),
      deployedAs,
    })),
    clusters: Object.fromEntries(
      clusters.map(({ id, namespaces, controllers: enabled }) => [
        id,
        { enabled: enabled.map(({ controller }) => controller.name), namespaces },
      ]),
    ),
  };
}

function listOf(namespaces: (readonly string[] | undefined)[]): string {
  if (namespaces.includes(undefined)) return 'all namespaces';
  return [...new Set(namespaces.flatMap((each) => each ?? []))].sort().join(', ') || 'no namespace';
}

/**
 * What keeps a worker's keys in one cluster from running, given the live watchers. Versions are not compared: those of
 * one function differ between a handler and a watcher, and with settings that only its runs use.
 */
export function mismatchesIn(cluster: string, worker: Coverage, watchers: Coverage[]): string[] {
  const { enabled, namespaces } = worker.clusters[cluster]!;
  if (enabled.length === 0) return [];
  if (watchers.length === 0) return [NO_WATCHER];
  const present = watchers.filter(({ clusters }) => clusters[cluster]);
  if (present.length === 0) {
    return ["No watcher follows a worker's cluster: give both the same kubeconfig and --cluster-name"];
  }
  const problems = enabled.flatMap((name) => {
    const kindsIn = ({ controllers }: Coverage): string[] | undefined =>
      controllers.find(({ outline }) => outline.name === name)?.kinds;
    const { deployedAs } = worker.controllers.find(({ outline }) => outline.name === name)!;
    // A watcher that lacks it may hold a stream that it shares with other functions.
    if (deployedAs && !present.every(kindsIn))
      return `A watcher has not loaded the function ${deployedAs}, so its changes may go unseen: see the watchers' logs`;
    if (!watchers.some(kindsIn)) {
      return `No watcher has the controller ${name}, so it never runs: add its function to the watchers' --functions`;
    }
    const following = present.filter(({ clusters }) => clusters[cluster]!.enabled.includes(name));
    if (following.length === 0) {
      return `No watcher has ${name} enabled here, so it never runs: give watchers and workers the same --enable`;
    }
    const missing = kindsIn(worker)!.filter(
      (kind) => !following.some((each) => kindsIn(each)!.includes(kind)),
    );
    if (missing.length === 0) return [];
    return `No watcher follows ${missing.join(', ')} for ${name}: give watchers and workers the same version of it`;
  });
  const [ours, theirs] = [
    listOf([namespaces]),
    listOf(present.map((each) => each.clusters[cluster]!.namespaces)),
  ];
  if (ours !== theirs) {
    problems.push(`The watchers follow ${theirs}, and a worker ${ours}: give both the same --namespaces`);
  }
  return problems;
}
