import { type Environment, matchesGlob, parseFlag, parseList, readSetting } from 'longshore';
import { parseNamespace } from './settings.ts';
import { WORKLOAD_KINDS } from './workload-kinds.ts';

/** Which objects get reports, among those that Longshore watches. It is JSON, for a controller's `settings`. */
export interface Scope {
  /** Empty means all. */
  namespaces: string[];
  /** Patterns. They count only while `namespaces` is empty. */
  excludedNamespaces: string[];
  /** Names of workload kinds, such as `ReplicaSet`. */
  workloads: string[];
  onlyCurrentRevisions: boolean;
}

const WORKLOAD_NAMES = WORKLOAD_KINDS.map(({ kind }) => kind);

function parseWorkloads(text: string): string[] {
  return parseList(text).map((entry) => {
    const name = WORKLOAD_NAMES.find((known) => known.toLowerCase() === entry.toLowerCase());
    if (name) return name;
    const hint = /^deployment$/i.test(entry) ? " A Deployment's reports belong to its ReplicaSet." : '';
    throw new Error(`has ${JSON.stringify(entry)}, which is none of ${WORKLOAD_NAMES.join(', ')}.${hint}`);
  });
}

export function parseNamespacePatterns(text: string): string[] {
  const patterns = parseList(text);
  const wrong = patterns.find((pattern) => !/^[a-z\d*?-]+$/.test(pattern));
  if (wrong) throw new Error(`has ${JSON.stringify(wrong)}. Write names of namespaces, with * and ? at will`);
  return patterns;
}

/** `scanner` is the function's name in the operators' settings. */
export function readScope(env: Environment, scanner: 'CONFIG_AUDIT' | 'VULNERABILITY'): Scope {
  const names = (own: string, alias: string): string[] => [`LONGSHORE_REPORTS_${own}`, `OPERATOR_${alias}`];
  const revisions = names('ONLY_CURRENT_REVISIONS', `${scanner}_SCANNER_SCAN_ONLY_CURRENT_REVISIONS`);
  const parseNamespaces = (text: string): string[] => parseList(text).map(parseNamespace);
  return {
    namespaces: readSetting(env, names('NAMESPACES', 'TARGET_NAMESPACES'), parseNamespaces) ?? [],
    excludedNamespaces:
      readSetting(env, names('EXCLUDE_NAMESPACES', 'EXCLUDE_NAMESPACES'), parseNamespacePatterns) ?? [],
    workloads: readSetting(env, names('WORKLOADS', 'TARGET_WORKLOADS'), parseWorkloads) ?? WORKLOAD_NAMES,
    onlyCurrentRevisions: readSetting(env, revisions, parseFlag) ?? true,
  };
}

/** Cluster-scoped objects are covered unless the scope names its namespaces. */
export function coversNamespace(scope: Scope, namespace: string | undefined): boolean {
  if (scope.namespaces.length > 0) return namespace !== undefined && scope.namespaces.includes(namespace);
  return !namespace || !scope.excludedNamespaces.some((pattern) => matchesGlob(pattern, namespace));
}
