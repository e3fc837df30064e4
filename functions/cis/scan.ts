// Which nodes are scanned, how, and when.
import { matchesSelector, type Node, type ObjectOf, type Stored } from 'longshore';
import { type CISKubeBenchReport, controllerOf, digestOf, isIntact } from '../reports/index.ts';
import { benchmarkFlags, hostPathsOf, isOpenShift, platformOf, targetsOf } from './platforms.ts';
import type { CisSettings } from './settings.ts';

export type CisReport = ObjectOf<typeof CISKubeBenchReport>;

/** On a Job and on its report: a digest of all that decides the results. */
export const SCAN_DIGEST = 'longshore.dev/cis-digest';
/** A label of a cluster in the fleet, since its members may need different benchmarks. */
const BENCHMARK_LABEL = 'cis-benchmark';
/** Raise it when the same output of kube-bench gives another report, so that every node is scanned again. */
const REPORT_REVISION = 2;

/** The scan that one node should have. */
export interface Scan {
  node: Stored<Node>;
  settings: CisSettings;
  /** kube-bench's arguments. */
  args: string[];
  hostPaths: string[];
  digest: string;
}

export function settingsFor(settings: CisSettings, clusterLabels: Record<string, string>): CisSettings {
  return { ...settings, benchmark: clusterLabels[BENCHMARK_LABEL] || settings.benchmark };
}

function isSelected(node: Node, { nodeSelector }: CisSettings): boolean {
  const { labels } = node.metadata;
  const system = labels?.['kubernetes.io/os'] ?? node.status?.nodeInfo?.operatingSystem;
  return system === 'linux' && matchesSelector(nodeSelector, labels);
}

/** Why a node that the settings select is not scanned. */
export function obstacleTo(node: Node, settings: CisSettings): string | undefined {
  return isSelected(node, settings) && isOpenShift(node) && !settings.benchmark
    ? "Not scanned: kube-bench's checks for OpenShift need an administrator's credentials, and the scan has none"
    : undefined;
}

/** Undefined for a node that gets no report. */
export function scanOf(node: Stored<Node> | undefined, settings: CisSettings): Scan | undefined {
  if (!node || !isSelected(node, settings) || obstacleTo(node, settings)) return undefined;
  const { image, benchmark, skip } = settings;
  const platform = platformOf(node, benchmark);
  const targets = settings.targets.length > 0 ? settings.targets : targetsOf(platform, node);
  const hostPaths = settings.hostPaths ?? hostPathsOf(platform, targets);
  const args = [
    'run',
    `--targets=${targets.join(',')}`,
    '--json',
    ...(benchmark ? [`--benchmark=${benchmark}`] : benchmarkFlags(platform, node)),
    ...(skip.length > 0 ? [`--skip=${skip.join(',')}`] : []),
  ];
  const digest = digestOf([REPORT_REVISION, image, args, hostPaths.toSorted()]);
  return { node, settings, args, hostPaths, digest };
}

/** A Job on a node that is down or being deleted would only count against the limit until its timeout. */
export function canStart({ metadata, status }: Node): boolean {
  const ready = status?.conditions?.find(({ type }) => type === 'Ready');
  return !metadata.deletionTimestamp && (!ready || ready.status === 'True');
}

/** Whether Longshore wrote the report for the node with this UID, and nobody has edited it. */
export function describes(report: CisReport, node: Stored<Node>): boolean {
  return isIntact(report) && controllerOf(report)?.uid === node.metadata.uid;
}

/** When the node needs its next scan. 0 for a missing report and 1 for an outdated one make those sort first. */
export function dueAt({ node, settings, digest }: Scan, reports: CisReport[]): number {
  const report = reports.find((candidate) => describes(candidate, node));
  if (!report) return 0;
  const scannedAt = Date.parse(report.report.updateTimestamp);
  if (report.metadata.annotations?.[SCAN_DIGEST] !== digest) return 1;
  return settings.ttl > 0 ? scannedAt + settings.ttl : Infinity;
}
