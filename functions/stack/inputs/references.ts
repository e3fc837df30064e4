import { isUtf8 } from 'node:buffer';
import { ConfigMap, type Context, isDnsSubdomain, Secret } from 'longshore';
import { invalid, StackProblem } from '../problem.ts';
import type { ResourceRef } from '../resources.ts';

/** One value of a Secret or ConfigMap. */
export interface KeyRef {
  name: string;
  key: string;
}

export type StoreKind = 'Secret' | 'ConfigMap';

export function checkName(field: string, name: string): string {
  if (isDnsSubdomain(name)) return name;
  // It is not quoted, since people do put a token where its Secret's name belongs.
  throw invalid(`${field} is not a valid name for an object`);
}

/** Reads what one Stack refers to: live, in its own namespace, and each object once. `field` names it in errors. */
export class References {
  private readonly ctx: Pick<Context, 'get'>;
  private readonly namespace: string;
  private readonly stores = new Map<string, Map<string, Buffer>>();

  constructor(ctx: Pick<Context, 'get'>, namespace: string) {
    this.ctx = ctx;
    this.namespace = namespace;
  }

  async resolve(field: string, ref: ResourceRef): Promise<string> {
    if (ref.type !== 'Secret' && ref.type !== 'Literal') {
      const why = ['Env', 'FS'].includes(ref.type) ? `: ${ref.type} would read from the worker itself` : '';
      throw invalid(`${field}.type must be Secret or Literal${why}`);
    }
    const wanted = ref.type.toLowerCase();
    const stray = Object.keys(ref).find((name) => name !== 'type' && name !== wanted);
    if (stray) throw invalid(`${field}.${stray} does not go with the type ${ref.type}`);
    if (ref.literal) return ref.literal.value;
    if (!ref.secret) throw invalid(`${field}.${wanted} is missing`);
    if (ref.secret.namespace && ref.secret.namespace !== this.namespace) {
      throw new StackProblem(
        'CrossNamespaceRefForbidden',
        `${field}.secret.namespace must be the Stack's own, ${this.namespace}`,
      );
    }
    return this.value(`${field}.secret`, 'Secret', ref.secret);
  }

  async value(field: string, kind: StoreKind, { name, key }: KeyRef): Promise<string> {
    const bytes = (await this.store(field, kind, name)).get(key);
    if (!bytes) throw this.unusable(field, `${kind} ${name} has no key ${JSON.stringify(key)}`);
    if (!isUtf8(bytes)) throw this.unusable(field, `the key ${key} of ${kind} ${name} is not UTF-8 text`);
    return bytes.toString();
  }

  async keys(field: string, kind: StoreKind, name: string): Promise<string[]> {
    return [...(await this.store(field, kind, name)).keys()];
  }

  /** A problem that an edit of another object can fix, so the Stack is retried. */
  unusable(field: string, why: string): StackProblem {
    return new StackProblem('SpecInvalid', `${field}: ${why}`, { retry: true });
  }

  private async store(field: string, kind: StoreKind, name: string): Promise<Map<string, Buffer>> {
    const id = `${kind} ${checkName(field, name)}`;
    const store = this.stores.get(id) ?? (await this.read(kind, name));
    if (!store) throw this.unusable(field, `${id} does not exist`);
    this.stores.set(id, store);
    return store;
  }

  private async read(kind: StoreKind, name: string): Promise<Map<string, Buffer> | undefined> {
    const key = { name, namespace: this.namespace };
    if (kind === 'Secret') {
      const secret = await this.ctx.get(Secret, key);
      return secret && new Map(decode(secret.data, 'base64'));
    }
    const map = await this.ctx.get(ConfigMap, key, { live: true });
    return map && new Map([...decode(map.data, 'utf8'), ...decode(map.binaryData, 'base64')]);
  }
}

function decode(data: Record<string, string> | undefined, encoding: BufferEncoding): [string, Buffer][] {
  return Object.entries(data ?? {}).map(([key, value]) => [key, Buffer.from(value ?? '', encoding)]);
}
