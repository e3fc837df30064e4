// A node with one release for the whole cluster, a namespace for Stacks, and a server of their sources.
import { readFileSync } from 'node:fs';
import { chmod, mkdir } from 'node:fs/promises';
import { join } from 'node:path';
import { type Files, gitRepository } from '../../support/git.ts';
import type { Host } from './host.ts';
import { IMAGES, type Images } from './images.ts';
import { namespaceOn, WAIT } from './namespace.ts';
import { ADDRESS, startNode } from './node.ts';
import type { Programs } from './programs.ts';

export const SOURCES = `http://${ADDRESS}:8000`;
export const GIT_TOKEN = 'token-of-the-repository';
export const PASSPHRASE = 'passphrase-of-the-state';
export const [SYSTEM, TEAM] = ['longshore-system', 'team'];

/** The files of a Python project. */
export function filesOf(folder: string): Record<string, string> {
  const path = join(import.meta.dirname, folder);
  return Object.fromEntries(
    ['Pulumi.yaml', '__main__.py'].map((name) => [name, readFileSync(join(path, name), 'utf8')]),
  );
}

export const SITE = filesOf('../../support/pulumi-site');

export const object = (kind: string, name: string, fields: object = {}, apiVersion = 'v1') => ({
  apiVersion,
  kind,
  metadata: { name },
  ...fields,
});
export const stack = (name: string, spec: object) =>
  object('Stack', name, { spec: { stack: name, ...spec } }, 'pulumi.com/v1');
export const fromSecret = (name: string, key: string) => ({ type: 'Secret', secret: { name, key } });

/** The part of a pod's spec that mounts this claim at /state. */
export const mounting = (claimName: string) => ({
  containers: [{ name: 'pulumi', volumeMounts: [{ name: 'state', mountPath: '/state' }] }],
  volumes: [{ name: 'state', persistentVolumeClaim: { claimName } }],
});

/** The part of a Stack's spec that keeps its state on this claim, in place of Pulumi Cloud. */
export const stateOn = (claim: string, workspace: object = {}) => ({
  backend: 'file:///state',
  envRefs: { PULUMI_CONFIG_PASSPHRASE: fromSecret('pulumi', 'passphrase') },
  workspaceTemplate: { spec: { podTemplate: { spec: mounting(claim) }, ...workspace } },
});

export function stackCluster(host: () => Host) {
  const [system, team] = [SYSTEM, TEAM].map((namespace) => namespaceOn(() => ({ host: host(), namespace })));

  async function start(programs: Programs, images: Images): Promise<void> {
    await startNode(host(), programs, images.stackArchive);
    const server = [
      join(import.meta.dirname, 'source-server.ts'),
      SOURCES,
      host().path('sources'),
      `git:${GIT_TOKEN}`,
    ];
    host().startDaemon(process.execPath, '--import=tsx', ...server);
    await Promise.all([system.create(), team.create()]);
    await system.deploy({
      functions: ['rbac', 'stack'],
      stack: { image: IMAGES.pulumi },
      watcher: { replicas: 1 },
      worker: { replicas: 1 },
      gateway: { enabled: false },
    });
    await team.apply(
      object('ServiceAccount', 'deployer'),
      object('Secret', 'pulumi', { stringData: { passphrase: PASSPHRASE } }),
      object('Secret', 'git', { stringData: { accessToken: GIT_TOKEN } }),
    );
  }

  /** Makes a claim, and resolves to the folder in which the test sees its files. */
  async function volume(name: string): Promise<string> {
    const path = host().path(`volumes/${name}`);
    await mkdir(path, { recursive: true });
    await chmod(path, 0o777);
    const [size, accessModes] = [{ storage: '1Gi' }, ['ReadWriteMany']];
    const claimRef = { namespace: TEAM, name };
    await team.apply(
      object('PersistentVolume', name, {
        spec: { accessModes, capacity: size, hostPath: { path }, claimRef },
      }),
      object('PersistentVolumeClaim', name, {
        spec: { accessModes, resources: { requests: size }, volumeName: name },
      }),
    );
    return path;
  }

  /** `name` starts with public/ or private/. */
  function repository(name: string, files: Files) {
    return { url: `${SOURCES}/${name}`, ...gitRepository(host().path(`sources/${name}`), files) };
  }

  /** Resolves to the status, once the Stack is Ready at this generation. */
  async function ready(name: string, generation = 1) {
    const conditions = [`jsonpath={.status.lastUpdate.generation}=${generation}`, 'condition=Ready'];
    for (const condition of conditions)
      await team.kubectl('wait', `--for=${condition}`, WAIT, `stack/${name}`);
    return (await team.get(`stack/${name}`)).status;
  }

  const edit = (name: string, spec: object) =>
    team.kubectl('patch', `stack/${name}`, '--type=merge', `--patch=${JSON.stringify({ spec })}`);

  return { system, team, start, volume, repository, ready, edit };
}
