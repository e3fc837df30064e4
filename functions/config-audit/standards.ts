// The bundled standards. Their IDs, and the IDs and severities of their controls, are those of trivy-operator's chart.
import type { ObjectOf } from 'longshore';
import type { ClusterComplianceReport, Control } from '../reports/index.ts';

export type ComplianceReport = ObjectOf<typeof ClusterComplianceReport>;
export type Standard = ComplianceReport['spec']['compliance'];

/** The checks are Trivy's numbers, such as `KSV-0017`. */
function control(id: string, severity: Control['severity'], name: string, ...checks: string[]): Control {
  return { id, name, severity, checks: checks.map((check) => ({ id: `AVD-${check}` })) };
}

/** For a control that asks for objects of some kind, and so fails where there are none. */
const needsOne = (given: Control): Control => ({ ...given, defaultStatus: 'FAIL' });

const BASELINE = [
  control('1', 'HIGH', 'HostProcess', 'KSV-0103'),
  control('2', 'HIGH', 'Host Namespaces', 'KSV-0008', 'KSV-0009', 'KSV-0010'),
  control('3', 'HIGH', 'Privileged Containers', 'KSV-0017'),
  control('4', 'MEDIUM', 'Capabilities', 'KSV-0022'),
  control('5', 'MEDIUM', 'HostPath Volumes', 'KSV-0023'),
  control('6', 'HIGH', 'Host Ports', 'KSV-0024'),
  control('7', 'HIGH', 'AppArmor', 'KSV-0002'),
  control('8', 'MEDIUM', 'SELinux', 'KSV-0025'),
  control('9', 'MEDIUM', '/proc Mount Type', 'KSV-0027'),
  control('10', 'MEDIUM', 'Seccomp', 'KSV-0104'),
  control('11', 'MEDIUM', 'Sysctls', 'KSV-0026'),
];

const RESTRICTED = [
  ...BASELINE,
  control('12', 'LOW', 'Volume Types', 'KSV-0023', 'KSV-0028'),
  control('13', 'MEDIUM', 'Privilege Escalation', 'KSV-0001'),
  control('14', 'MEDIUM', 'Running as Non-root', 'KSV-0012'),
  control('15', 'LOW', 'Running as Non-root user', 'KSV-0105'),
  control('16', 'LOW', 'Seccomp', 'KSV-0030'),
  control('17', 'LOW', 'Capabilities', 'KSV-0106'),
];

const NSA = [
  control('1.0', 'MEDIUM', 'Containers cannot run as root', 'KSV-0012'),
  control('1.1', 'LOW', 'Root file systems are read-only', 'KSV-0014'),
  control('1.2', 'HIGH', 'No container is privileged', 'KSV-0017'),
  control('1.3', 'HIGH', "No Pod shares the node's IPC namespace", 'KSV-0008'),
  control('1.4', 'HIGH', "No Pod shares the node's process namespace", 'KSV-0010'),
  control('1.5', 'HIGH', "No Pod shares the node's network", 'KSV-0009'),
  control('1.6', 'LOW', "No container has root's user or group", 'KSV-0029', 'KSV-0105'),
  control('1.7', 'MEDIUM', 'Privileges cannot be escalated', 'KSV-0001'),
  control('1.8', 'MEDIUM', 'SELinux options are the usual ones', 'KSV-0025'),
  control('1.9', 'MEDIUM', 'AppArmor is not switched off', 'KSV-0002'),
  control('1.10', 'LOW', 'Containers have a seccomp profile', 'KSV-0030'),
  control('1.11', 'MEDIUM', 'ServiceAccount tokens are not mounted', 'KSV-0036'),
  control('1.12', 'MEDIUM', 'kube-system holds only the control plane', 'KSV-0037'),
  needsOne(control('2.0', 'MEDIUM', 'NetworkPolicies select Pods or namespaces', 'KSV-0038')),
  control('3.0', 'CRITICAL', 'The network plugin enforces NetworkPolicies (Manual)'),
  needsOne(control('4.0', 'MEDIUM', 'ResourceQuotas cap CPU and memory', 'KSV-0040')),
  needsOne(control('4.1', 'MEDIUM', 'LimitRanges bound containers', 'KSV-0039')),
  control('5.0', 'CRITICAL', 'The control plane has no insecure port (Manual)'),
  control('5.1', 'CRITICAL', 'The API server reaches etcd over TLS', 'KCV-0026', 'KCV-0029'),
  control('6.0', 'CRITICAL', 'Only their owners can read kubeconfig files (Manual)'),
  control('6.1', 'CRITICAL', 'Secrets are encrypted at rest', 'KCV-0030'),
  control('6.2', 'CRITICAL', 'The encryption provider is a strong one (Manual)'),
  control('7.0', 'CRITICAL', 'The API server refuses anonymous callers', 'KCV-0001'),
  control('7.1', 'CRITICAL', 'The API server authorizes by RBAC', 'KCV-0009'),
  control('8.0', 'HIGH', 'There is an audit policy (Manual)'),
  control('8.1', 'MEDIUM', 'The audit log is written', 'KCV-0019'),
  control('8.2', 'MEDIUM', 'The audit log is kept for a set time', 'KCV-0020'),
];

function standard(type: string, version: string, title: string, link: string, controls: Control[]): Standard {
  const id = `k8s-${type}-${version}`;
  return {
    id,
    platform: 'k8s',
    type,
    version,
    title,
    description: title,
    relatedResources: [link],
    controls,
  };
}

const PSS_TITLE = 'Kubernetes Pod Security Standards';
const PSS_LINK = 'https://kubernetes.io/docs/concepts/security/pod-security-standards/';

export const STANDARDS: Standard[] = [
  standard(
    'nsa',
    '1.0',
    'National Security Agency - Kubernetes Hardening Guidance v1.0',
    'https://www.nsa.gov/Press-Room/News-Highlights/Article/Article/2716980/nsa-cisa-release-kubernetes-hardening-guidance/',
    NSA,
  ),
  standard('pss-baseline', '0.1', `${PSS_TITLE} - Baseline`, `${PSS_LINK}#baseline`, BASELINE),
  standard('pss-restricted', '0.1', `${PSS_TITLE} - Restricted`, `${PSS_LINK}#restricted`, RESTRICTED),
];
