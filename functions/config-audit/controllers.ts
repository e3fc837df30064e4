// The function `config-audit` runs checks on objects, and writes a report on each. One controller serves namespaced
// objects, and another cluster-scoped ones.
import { type Controller, defineController, type Kind, on, type Source } from 'longshore';
import {
  ClusterConfigAuditReport,
  ConfigAuditReport,
  contentChanged,
  coversNamespace,
  digestOf,
  keysInScope,
  ReportStore,
  workloadSources,
} from '../reports/index.ts';
import { auditedKinds, isWorkloadKind } from './audited-kinds.ts';
import type { Check } from './check.ts';
import { audit } from './reconcile.ts';
import { isEnabled, readSettings } from './settings.ts';

/** What `configAudit` takes. */
export interface ConfigAuditOptions {
  /** Checks of your own, which run beside the bundled ones. */
  checks?: readonly Check[];
  /** Where the settings are read. Default: `process.env`. */
  env?: Record<string, string | undefined>;
}

const inNamespaces = new ReportStore(ConfigAuditReport);
const inCluster = new ReportStore(ClusterConfigAuditReport);

/**
 * The function config-audit, as a module's default export. Where the settings switch it off, it is only the kinds of
 * its reports.
 */
export function configAudit({ checks = [], env = process.env }: ConfigAuditOptions = {}): (
  Controller | Kind
)[] {
  if (!isEnabled(env)) return [ConfigAuditReport, ClusterConfigAuditReport];
  const settings = readSettings(env, checks);
  const { scope } = settings;
  const kinds = auditedKinds(settings);
  const common = { findings: true, settings: { ...settings, checks: digestOf(settings.checks) } };

  const watch = (kind: Kind): Source =>
    on(kind, {
      // A change to a dropped field shows only in the resourceVersion.
      when: kind.dropped.length > 0 ? undefined : contentChanged,
      map: (object) => keysInScope(scope, object),
    });

  const namespacedKinds = kinds.filter(({ namespaced }) => namespaced);
  const workloads = workloadSources({
    ...scope,
    workloads: kinds.filter(isWorkloadKind).map(({ kind }) => kind),
  });
  const namespaced = defineController({
    ...common,
    name: 'config-audit',
    watches: [
      inNamespaces.watch,
      ...workloads.watches,
      ...namespacedKinds.filter((kind) => !isWorkloadKind(kind)).map(watch),
    ],
    reads: namespacedKinds,
    writes: [inNamespaces.kind],
    indexes: [inNamespaces.index, ...workloads.indexes],
    reconcile: (key, ctx) => audit(key, ctx, { settings, kinds: namespacedKinds, store: inNamespaces }),
  });
  if (env.WATCH_NAMESPACE) return [namespaced];

  const clusterKinds = kinds.filter((kind) => !kind.namespaced && coversNamespace(scope, undefined));
  const clusterScoped = defineController({
    ...common,
    name: 'config-audit-cluster',
    watches: [inCluster.watch, ...clusterKinds.map(watch)],
    writes: [inCluster.kind],
    indexes: [inCluster.index],
    reconcile(key, ctx) {
      if (ctx.namespaces) return ctx.publishFindings(null);
      return audit(key, ctx, { settings, kinds: clusterKinds, store: inCluster });
    },
  });
  return [namespaced, clusterScoped];
}
