import { join } from 'node:path';
import { adminAccess, type ApiServerSettings, startUntilOk } from './api-server.ts';
import { writeKubeconfig } from './kubeconfig.ts';
import type { StartOptions, Subprocess } from './process.ts';

const CONTROLLERS_WITHOUT_NODES = [
  'clusterrole-aggregation-controller',
  'cronjob-controller',
  'deployment-controller',
  'garbage-collector-controller',
  'job-controller',
  'namespace-controller',
  // It removes a finalizer that admission adds to every claim.
  'persistentvolumeclaim-protection-controller',
  'replicaset-controller',
  'serviceaccount-controller',
  'serviceaccount-token-controller',
  'statefulset-controller',
];

export async function startControllerManager(
  program: string,
  apiServer: ApiServerSettings,
  options: StartOptions,
): Promise<Subprocess> {
  const { directory, credentials } = apiServer;
  const access = { ...adminAccess(apiServer), token: credentials.controllerManagerToken };
  const kubeconfig = join(directory, 'controller-manager.kubeconfig');
  await writeKubeconfig(kubeconfig, access);
  const args = [
    `--kubeconfig=${kubeconfig}`,
    `--controllers=${CONTROLLERS_WITHOUT_NODES.join(',')}`,
    `--service-account-private-key-file=${credentials.serviceAccountKeyFile}`,
    `--root-ca-file=${access.caFile}`,
    '--leader-elect=false',
    '--secure-port=0',
    '--kube-api-qps=200',
    '--kube-api-burst=400',
  ];
  return startUntilOk(
    { program, args, logFile: join(directory, 'kube-controller-manager.log') },
    access,
    ['/api/v1/namespaces/default/serviceaccounts/default'],
    options,
  );
}
