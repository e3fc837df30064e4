// Versions of the Elastic Stack, and the upgrades between them.

export const isVersion = (text: string): boolean => /^\d+\.\d+\.\d+(-[\w.-]{0,40}[a-z\d])?$/i.test(text);

/** Major, minor and patch. A suffix such as `-SNAPSHOT` is left out. */
export function partsOfVersion(version: string): [number, number, number] {
  const [major = 0, minor = 0, patch = 0] = version.split(/[.-]/, 3).map(Number);
  return [major, minor, patch];
}

/** Negative if `a` is older than `b`, and zero if they are the same. */
export function compareVersions(a: string, b: string): number {
  const other = partsOfVersion(b);
  return partsOfVersion(a).reduce((order, part, index) => order || part - other[index]!, 0);
}

export function versionProblem(version: string): string | undefined {
  if (!isVersion(version)) return `${JSON.stringify(version)} is not a version such as 9.1.0`;
  return [8, 9].includes(partsOfVersion(version)[0]) ? undefined : 'only 8.x and 9.x are supported';
}

/** Why a node of version `from` cannot be restarted as `to`, if it cannot. */
export function upgradeProblem(from: string, to: string): string | undefined {
  if (compareVersions(to, from) < 0) return `cannot be downgraded from ${from} to ${to}`;
  const [[major, minor], [toMajor, toMinor]] = [partsOfVersion(from), partsOfVersion(to)];
  // A new major talks to one minor of the last. 9.0 came out with 8.18, and cannot read what 8.19 has written.
  const bridge = toMajor === 8 ? '7.17' : toMinor === 0 ? '8.18' : '8.19';
  if (major === toMajor || `${major}.${minor}` === bridge) return undefined;
  const advice = compareVersions(from, bridge) < 0 ? `upgrade to ${bridge} first` : 'choose 9.1 or later';
  return `cannot be upgraded from ${from} to ${to}: ${advice}`;
}
