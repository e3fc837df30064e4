// Reads Kubernetes objects from YAML and JSON files.
import { readdirSync, readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { parseAllDocuments } from 'yaml';
import type { KubeObject } from '../../infra/kube/types.ts';
import { asSent } from '../../infra/primitives/json.ts';
import { messageOf } from '../../infra/telemetry/message.ts';

/** The file at `path`, or the YAML and JSON files directly in that directory, by name. */
export function objectFiles(path: string): string[] {
  if (!statSync(path, { throwIfNoEntry: false })?.isDirectory()) return [path];
  return readdirSync(path)
    .filter((name) => /^[^.].*\.(ya?ml|json)$/.test(name))
    .sort()
    .map((name) => join(path, name));
}

/** Reads the Kubernetes objects in a YAML or JSON file, or in each such file of a directory, as kubectl would. */
export function readObjects(path: string | URL): KubeObject[] {
  return objectFiles(path instanceof URL ? fileURLToPath(path) : path).flatMap((file) => {
    try {
      return parseObjects(readFileSync(file, 'utf8'));
    } catch (error) {
      const isMissing = (error as NodeJS.ErrnoException).code === 'ENOENT';
      throw new Error(`${file}: ${isMissing ? 'no such file or directory' : messageOf(error)}`, {
        cause: error,
      });
    }
  });
}

function parseObjects(text: string): KubeObject[] {
  // Kubernetes reads YAML 1.1, in which 0644 is octal and a bare `no` is a boolean. It leaves times as text.
  const documents = parseAllDocuments(text, {
    version: '1.1',
    intAsBigInt: true,
    customTags: (tags) => tags.filter((tag) => typeof tag === 'string' || !isTimeTag(tag)),
  });
  return documents.flatMap((document, index) => {
    if (document.errors[0]) throw document.errors[0];
    const value = asSent(document.toJS()) as (KubeObject & { items?: KubeObject[] }) | null;
    if (value === null) return [];
    const objects = value.kind === 'List' && Array.isArray(value.items) ? value.items : [value];
    if (objects.every((object) => object?.apiVersion && object.kind && object.metadata?.name)) return objects;
    throw new Error(`document ${index + 1} needs apiVersion, kind and metadata.name`);
  });
}

function isTimeTag({ tag, format }: { tag: string; format?: string }): boolean {
  return tag.endsWith(':timestamp') || format === 'TIME';
}
