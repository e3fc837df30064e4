import { isDeepStrictEqual } from 'node:util';

export interface Version {
  /** What its writes are stamped with. */
  release: string;
  digest: string;
  /** No process may load it. */
  isBad?: boolean;
}

/** What has been asked of the Function. Its history has only good versions. */
export interface Rollout {
  current: Version;
  /** `only` is the one cluster that it is for, as TENANT/NAME. */
  candidate?: Version & { mode: 'active' | 'observe'; only?: string };
  history: Version[];
}

function candidateIn({ candidate }: Rollout, cluster: string): Rollout['candidate'] {
  return candidate && !candidate.isBad && (candidate.only ?? cluster) === cluster ? candidate : undefined;
}

/** The version that should write in a cluster. */
export function versionIn(rollout: Rollout, cluster: string): Version {
  const { current, history } = rollout;
  const candidate = candidateIn(rollout, cluster);
  if (candidate?.mode === 'active') return candidate;
  return current.isBad ? history[0]! : current;
}

/** One line if the Function's status does not say what runs where, or hides a bad version. */
export function statusDifferences({ metadata, status }: any, rollout: Rollout, clusters: string[]): string[] {
  const places = clusters.flatMap((cluster) => {
    const candidate = candidateIn(rollout, cluster);
    const observing = candidate?.mode === 'observe' ? [`${cluster} Observing ${candidate.digest}`] : [];
    return [`${cluster} Running ${versionIn(rollout, cluster).digest}`, ...observing];
  });
  const expected = {
    generation: metadata.generation,
    ready: rollout.current.isBad || rollout.candidate?.isBad ? 'False' : 'True',
    places: places.sort(),
  };
  const actual = {
    generation: status?.observedGeneration,
    ready: status?.conditions?.find(({ type }) => type === 'Ready')?.status,
    places: (status?.versions ?? [])
      .filter(({ state }) => state !== 'Failed')
      .flatMap(({ state, digest, clusters: named }) => named.map((one) => `${one} ${state} ${digest}`))
      .sort(),
  };
  if (isDeepStrictEqual(actual, expected)) return [];
  return [`the Function's status is ${JSON.stringify(status)}, and should say ${JSON.stringify(expected)}`];
}
