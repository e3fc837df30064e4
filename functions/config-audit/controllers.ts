// The function `config-audit` runs checks on objects, and writes a report on each. One controller serves namespaced
// objects, another cluster-scoped ones, and a third the compliance reports.
import { type Controller, defineController, type Index, type Kind, on, type Source } from 'longshore';
import {
  ClusterComplianceReport,
  ClusterConfigAuditReport,
  ClusterRbacAssessmentReport,
  ConfigAuditReport,
  contentChanged,
  coversNamespace,
  digestOf,
  keysInScope,
  RbacAssessmentReport,
  reportGauges,
  ReportStore,
  subjectOfKey,
  withRetired,
  workloadSources,
} from '../reports/index.ts';
import { auditedKinds, isWorkloadKind } from './audited-kinds.ts';
import type { Check } from './check.ts';
import { isCountable } from './compliance/census.ts';
import { complianceController } from './compliance/controller.ts';
import { audit, type Auditor } from './reconcile.ts';
import { isEnabled, readSettings } from './settings.ts';

/** What `configAudit` takes. */
export interface ConfigAuditOptions {
  /** Checks of your own, which run beside the bundled ones. One with a bundled check's ID replaces it. */
  checks?: readonly Check[];
  /** Where the settings are read. Default: `process.env`. */
  env?: Record<string, string | undefined>;
}

const inNamespaces = new ReportStore(ConfigAuditReport);
const inCluster = new ReportStore(ClusterConfigAuditReport);
const onRoles = new ReportStore(RbacAssessmentReport);
const onClusterRoles = new ReportStore(ClusterRbacAssessmentReport);

/**
 * The function config-audit, as a module's default export. Where the settings switch it off, it is only the kinds of
 * its reports.
 */
export function configAudit({ checks = [], env = process.env }: ConfigAuditOptions = {}): (
  Controller | Kind
)[] {
  if (!isEnabled(env))
    return [
      ...[inNamespaces, inCluster, onRoles, onClusterRoles].map(({ kind }) => kind),
      ClusterComplianceReport,
    ];
  const settings = readSettings(env, checks);
  const { scope } = settings;
  const kinds = auditedKinds(settings).filter((kind) => kind.namespaced || coversNamespace(scope, undefined));
  const version = { ...settings, checks: digestOf(settings.checks) };

  const watch = (kind: Kind): Source =>
    on(kind, {
      // A change to a dropped field shows only in the resourceVersion.
      when: kind.dropped.length > 0 ? undefined : contentChanged,
      map: (object) => keysInScope(scope, object),
    });

  function sourcesOf(audited: Kind[]): { watches: Source[]; indexes: Index[] } {
    const workloads = audited.filter(isWorkloadKind).map(({ kind }) => kind);
    const { watches, indexes } = workloadSources({ ...scope, workloads });
    return { watches: [...watches, ...audited.filter((kind) => !isWorkloadKind(kind)).map(watch)], indexes };
  }

  function auditController(name: string, store: Auditor['store'], forRoles: Auditor['store']): Controller {
    const { namespaced } = store.kind;
    const audited = kinds.filter((kind) => kind.namespaced === namespaced);
    const roleStore = settings.auditsRoles && !settings.mergesRoles ? forRoles : undefined;
    const stores = roleStore ? [store, roleStore] : [store];
    const { watches, indexes } = sourcesOf(audited);
    const writes = stores.map(({ kind }) => kind);
    return defineController(
      withRetired(roleStore ? [] : [forRoles.kind], {
        name,
        findings: true,
        settings: version,
        watches: [...stores.map((one) => one.watch), ...watches],
        worksFor: subjectOfKey,
        reads: audited,
        writes,
        metrics: reportGauges(env, writes),
        indexes: [...stores.map(({ index }) => index), ...indexes],
        reconcile(key, ctx) {
          if (!namespaced && ctx.namespaces) return ctx.publishFindings(null);
          return audit(key, ctx, { settings, kinds: audited, store, roleStore });
        },
      }),
    );
  }

  const controllers = [auditController('config-audit', inNamespaces, onRoles)];
  if (env.WATCH_NAMESPACE) return controllers;
  controllers.push(auditController('config-audit-cluster', inCluster, onClusterRoles));
  if (!settings.compliance) return controllers;
  const counted = kinds.filter((kind) => settings.checks.some((check) => isCountable(check, kind)));
  const metrics = reportGauges(env, [ClusterComplianceReport]);
  return [
    ...controllers,
    complianceController(settings, counted, sourcesOf(counted), { settings: version, metrics }),
  ];
}
