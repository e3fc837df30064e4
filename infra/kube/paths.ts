import type { ApiRequest, ResourceType } from './types.ts';

export function groupVersionPath({ group, version }: ResourceType): string {
  const root = group ? `/apis/${segment(group, 'group')}` : '/api';
  return `${root}/${segment(version, 'version')}`;
}

/** The namespace is ignored for a kind that has none. */
export function resourcePath(
  target: Pick<ApiRequest, 'type' | 'namespace' | 'name' | 'subresource' | 'query'>,
): string {
  const { type, namespace, name, subresource, query } = target;
  let path = groupVersionPath(type);
  if (type.namespaced && namespace !== undefined) path += `/namespaces/${segment(namespace, 'namespace')}`;
  path += `/${segment(type.plural, 'plural')}`;
  if (name !== undefined) {
    if (type.namespaced && namespace === undefined) {
      throw new TypeError(`${type.kind} ${JSON.stringify(name)} needs a namespace`);
    }
    path += `/${segment(name, 'name')}`;
  }
  if (subresource !== undefined) {
    if (name === undefined) throw new TypeError(`The ${subresource} of a ${type.kind} needs a name`);
    path += `/${segment(subresource, 'subresource')}`;
  }
  let separator = '?';
  for (const [key, value] of Object.entries(query ?? {})) {
    if (value === undefined) continue;
    path += `${separator}${encodeURIComponent(key)}=${encodeURIComponent(value)}`;
    separator = '&';
  }
  return path;
}

/** The API server decodes a path before it splits it, so even an escaped slash would address something else. */
function segment(text: string, what: string): string {
  if (text === '' || text === '.' || text === '..' || text.includes('/') || /\p{Cs}/u.test(text)) {
    throw new TypeError(`${JSON.stringify(text)} is not a valid ${what}`);
  }
  return encodeURIComponent(text);
}
