import { createHash } from 'node:crypto';
import { realpath } from 'node:fs/promises';
import { posix, resolve } from 'node:path';
import { passedEnv } from './environment.ts';
import { failed, invalid } from './early-exit.ts';
import type { Project } from './project.ts';
import { type PulumiSettings, STATE_DIRS } from './settings.ts';
import type { PulumiRequest } from './types.ts';

const PULUMI_CLOUD = 'https://api.pulumi.com';
const BUCKETS = ['s3:', 'gs:', 'azblob:'];
const STACK_NAME = /^(?:\w[\w.-]*\/(?:([\w.-]+)\/)?)?(\w[\w.-]{0,99})$/;

/** One stack in one backend. */
export interface BackendStack {
  /** The URL that Pulumi is given. It may hold a login. */
  url: string;
  /** Pulumi Cloud or a server like it, as opposed to plain storage. */
  isService: boolean;
  /** The stack's name without organization and project. */
  name: string;
  /**
   * The name of the stack's lease, which is the same however the backend is spelt. Different stacks may share one,
   * which only makes them take turns.
   */
  lease: string;
  /** Like the lease, but a digest, and it tells the organizations of a service apart. */
  id: string;
}

type Request = Pick<PulumiRequest, 'stack' | 'backend' | 'namespace' | 'inputs' | 'environment'>;

export async function findTarget(
  request: Request,
  project: Pick<Project, 'backend' | 'info'>,
  settings: PulumiSettings,
  cluster: string,
): Promise<BackendStack> {
  const [, projectName = project.info.name, name] = STACK_NAME.exec(request.stack) ?? [];
  if (!name)
    throw invalid('spec.stack must be NAME, ORG/NAME or ORG/PROJECT/NAME, of letters, digits and . - _');
  if (projectName !== project.info.name) {
    throw invalid(`spec.stack names the project ${projectName}, but the source is ${project.info.name}`);
  }

  const { env } = request.inputs;
  if (request.backend && env.PULUMI_BACKEND_URL && request.backend !== env.PULUMI_BACKEND_URL) {
    throw invalid('spec.backend and the variable PULUMI_BACKEND_URL differ. Give only one');
  }
  const given =
    request.backend || env.PULUMI_BACKEND_URL || project.backend || passedEnv(settings).PULUMI_BACKEND_URL;
  const roots = settings.stateDirs.map((root) =>
    root
      .replaceAll('{cluster}', () => segment(cluster))
      .replaceAll('{namespace}', () => segment(request.namespace)),
  );
  const { url, place } = /^file:/i.test(given ?? '')
    ? await directory(given!, roots, settings.isInPod)
    : remote(given ?? PULUMI_CLOUD);

  const isService = /^https?:/.test(url);
  if (isService && !env.PULUMI_ACCESS_TOKEN && !passedEnv(settings).PULUMI_ACCESS_TOKEN) {
    throw invalid(
      `The backend ${place} needs PULUMI_ACCESS_TOKEN in spec.envRefs. Or name another in spec.backend`,
    );
  }
  if (!isService && request.environment?.length) {
    throw invalid('spec.environment needs Pulumi Cloud as the backend');
  }
  // The organization is left out: only the backend knows which one a short name means.
  const lease = JSON.stringify([place, projectName, name]).toLowerCase();
  const organization = isService ? request.stack.slice(0, request.stack.indexOf('/') + 1).toLowerCase() : '';
  const id = createHash('sha256')
    .update(organization + lease)
    .digest('hex')
    .slice(0, 16);
  return { url, isService, name, lease, id };
}

/** Escapes a name for use in a path. A cluster's name comes from a kubeconfig's context, and can be any text. */
function segment(name: string): string {
  return name.replace(/[^\w.-]|^\./g, (char) => `=${Buffer.from(char).toString('hex')}`);
}

function remote(given: string): { url: string; place: string } {
  const url = URL.canParse(given) ? new URL(given) : undefined;
  if (!url?.host || ![...BUCKETS, 'postgres:', 'http:', 'https:'].includes(url.protocol)) {
    throw invalid('The backend must be an https://, s3://, gs://, azblob://, postgres:// or file:// URL');
  }
  if (url.protocol.startsWith('http')) {
    const host = url.host.replace(/\.(?=:|$)/, '').replace(/^app\./, 'api.');
    return { url: given.replace(/^https?/i, url.protocol.slice(0, -1)), place: host };
  }
  // But for `prefix`, which goes before every key, the query says how to reach the storage: a region, a profile.
  const folder = url.pathname.replace(/%([\da-f]{2})/gi, decodeByte).replace(/^\/+/, '');
  const prefix = Buffer.from(url.searchParams.get('prefix') ?? '').toString('latin1');
  const path = posix.join('/', prefix + folder, '/');
  return { url: given, place: `${url.protocol}//${url.hostname}${path}` };
}

const decodeByte = (_: string, hex: string): string => String.fromCharCode(Number.parseInt(hex, 16));

/** Pulumi is given the real path, so that it opens what was checked. */
async function directory(
  given: string,
  roots: string[],
  isInPod: boolean,
): Promise<{ url: string; place: string }> {
  const [, path, query = ''] = /^file:\/\/(\/[^?#%\0]*)(\?[\w=&]*)?$/.exec(given) ?? [];
  if (!path) {
    throw invalid(
      'A file:// backend must be an absolute path without % or #, since no run keeps its own directory',
    );
  }
  const outside = invalid(whereStateBelongs(roots, isInPod));
  const real = await realpath(path).catch(() => undefined);
  const realRoots = await Promise.all(roots.map((root) => realpath(root).catch(() => resolve(root))));
  if (!real && roots.some((root) => isInside(resolve(path), resolve(root)))) {
    throw failed(`The backend's directory ${resolve(path)} does not exist`);
  }
  if (!real || /[?#%]/.test(real) || !realRoots.some((root) => isInside(real, root))) throw outside;
  return { url: `file://${real}${query}`, place: `file://${real}` };
}

function whereStateBelongs(roots: string[], isInPod: boolean): string {
  if (isInPod) {
    const mounted = roots.length > 0 ? `, or use a directory inside ${roots.join(' or ')}` : '';
    return `A file:// backend there would be lost with the pod. Mount a volume that outlives the pod through spec.workspaceTemplate${mounted}`;
  }
  return roots.length > 0
    ? `A file:// backend must be inside ${roots.join(' or ')}`
    : `A file:// backend is a directory of the worker, so it needs the setting ${STATE_DIRS}`;
}

function isInside(path: string, root: string): boolean {
  return posix.join(path, '/').startsWith(posix.join(root, '/'));
}
