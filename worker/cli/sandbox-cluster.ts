import { execFile } from 'node:child_process';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import type { KubeObject } from '../../infra/kube/types.ts';
import type { ControlPlane } from '../../infra/sandbox/control-plane.ts';
import { writeKubeconfig } from '../../infra/sandbox/kubeconfig.ts';
import { crdsOf } from '../manifests/crds.ts';
import { rbacOf } from '../manifests/rbac.ts';
import type { Controller } from '../sdk/controller.ts';

const SYSTEM_NAMESPACE = 'longshore-system';
const SERVICE_ACCOUNT = 'longshore';
const DISCOVERY_ATTEMPTS = 50;

/** Records Longshore's own writes, for `created`. */
export const AUDIT_POLICY = {
  omitStages: ['RequestReceived'],
  rules: [
    {
      level: 'Metadata',
      users: [`system:serviceaccount:${SYSTEM_NAMESPACE}:${SERVICE_ACCOUNT}`],
      verbs: ['create', 'patch'],
    },
  ],
};

export interface ObjectReference {
  resource: string;
  namespace?: string;
  name: string;
}

/** What `longshore dev` does as the sandbox's administrator. */
export class SandboxCluster {
  private readonly plane: ControlPlane;
  private readonly signal: AbortSignal;

  constructor(plane: ControlPlane, signal: AbortSignal) {
    this.plane = plane;
    this.signal = signal;
  }

  /** Installs the CRDs and the least permissions, and returns the path of a kubeconfig that has only those. */
  async install(controllers: Controller[], namespaces: string[] | undefined): Promise<string> {
    const crds = crdsOf(controllers);
    const identity = { systemNamespace: SYSTEM_NAMESPACE, serviceAccount: SERVICE_ACCOUNT };
    await this.apply([
      ...[SYSTEM_NAMESPACE, ...(namespaces ?? [])].map((name) => ({
        apiVersion: 'v1',
        kind: 'Namespace',
        metadata: { name },
      })),
      ...crds,
      ...rbacOf(controllers, { namespaces, ...identity }),
    ]);
    if (crds.length > 0) await this.waitUntilServed(crds.map(({ metadata }) => metadata.name));

    const request = [
      'create',
      'token',
      SERVICE_ACCOUNT,
      `--namespace=${SYSTEM_NAMESPACE}`,
      '--duration=8760h',
    ];
    const token = (await this.kubectl(request)).trim();
    const kubeconfig = join(this.plane.directory, 'longshore.kubeconfig');
    await writeKubeconfig(kubeconfig, { server: this.plane.server, caFile: this.plane.caFile, token });
    return kubeconfig;
  }

  async apply(items: KubeObject[]): Promise<void> {
    const list = JSON.stringify({ apiVersion: 'v1', kind: 'List', items });
    await this.kubectl(['apply', '--server-side', '--filename=-'], list);
  }

  /** The objects that Longshore has created, Events aside. */
  async created(): Promise<ObjectReference[]> {
    const completeLines = (await readFile(this.plane.auditLog, 'utf8')).split('\n').slice(0, -1);
    return completeLines
      .map((line) => JSON.parse(line) as { objectRef: ObjectReference; responseStatus: { code: number } })
      .filter(
        ({ objectRef, responseStatus }) => responseStatus.code === 201 && objectRef.resource !== 'events',
      )
      .map(({ objectRef }) => objectRef);
  }

  private async waitUntilServed(resources: string[]): Promise<void> {
    for (let attempt = 1; ; attempt++) {
      try {
        await this.kubectl(['get', resources.join(',')]);
        return;
      } catch (error) {
        if (attempt === DISCOVERY_ATTEMPTS) throw error;
        await delay(100, undefined, { signal: this.signal });
      }
    }
  }

  private kubectl(args: string[], input = ''): Promise<string> {
    const { kubectl, kubeconfig, directory } = this.plane;
    // With a home of its own, kubectl neither reads the user's preferences nor writes their cache.
    const env = { KUBECONFIG: kubeconfig, HOME: directory };
    return new Promise((resolve, reject) => {
      const child = execFile(kubectl, args, { env, signal: this.signal }, (error, stdout, stderr) => {
        if (error) reject(new Error(`kubectl ${args[0]} failed: ${stderr.trim() || error.message}`));
        else resolve(stdout);
      });
      // If kubectl exits without reading, its exit code tells why.
      child.stdin?.on('error', () => undefined).end(input);
    });
  }
}
