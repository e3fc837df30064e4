import { ClusterRole, ConfigMap, dropFields, type Kind, Role } from 'longshore';
import { COPIES, Deployment, WORKLOAD_KINDS } from '../reports/index.ts';
import type { Settings } from './settings.ts';

/**
 * The kinds without their sensitive fields. They replace those that a check names, so that no secret reaches the
 * mirror.
 */
const TRIMMED: Kind[] = [
  ...WORKLOAD_KINDS,
  Deployment,
  dropFields(ConfigMap, 'data', 'binaryData', ...COPIES),
];

/** The kinds that have RBAC assessments. As with trivy-operator, bindings are not among them. */
export const ROLE_KINDS: Kind[] = [Role, ClusterRole];

const isSame = (a: Kind, b: Kind): boolean => a.kind === b.kind && a.apiVersion === b.apiVersion;

export const isWorkloadKind = (kind: Kind): boolean => WORKLOAD_KINDS.some((known) => isSame(known, kind));

/** The kinds that have a check. No other is watched, or needs a permission. */
export function auditedKinds({ checks, scope, auditsRoles }: Settings): Kind[] {
  const byName = new Map<string, Kind>();
  for (const { id, kinds } of checks) {
    for (const given of kinds) {
      const earlier = byName.get(given.kind);
      if (earlier && earlier.apiVersion !== given.apiVersion) {
        throw new TypeError(
          `Check "${id}": reports cannot tell a ${given.kind} of ${given.apiVersion} from one of ${earlier.apiVersion}`,
        );
      }
      const kind = earlier ?? TRIMMED.find((trimmed) => isSame(trimmed, given)) ?? given;
      byName.set(kind.kind, { ...kind, dropped: [...new Set([...kind.dropped, ...given.dropped])] });
    }
  }
  return [...byName.values()]
    .filter((kind) => !isWorkloadKind(kind) || scope.workloads.includes(kind.kind))
    .filter((kind) => auditsRoles || !ROLE_KINDS.some((role) => isSame(role, kind)));
}
