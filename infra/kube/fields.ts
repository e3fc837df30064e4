import { resolve } from 'node:path';
import type { Pem } from './config.ts';
import { KubeconfigError } from './errors.ts';
import { isMapping } from '../primitives/json.ts';

/** Checked access to one mapping of a kubeconfig. Its errors name the place and never the value. */
export class Fields {
  readonly #values: Record<string, unknown>;
  readonly place: string;
  /** What relative paths start from. */
  readonly directory: string;

  constructor(values: unknown, place: string, directory: string) {
    this.place = place;
    this.directory = directory;
    // A YAML tag can make a Map, a Set or a Date, which would pass for an empty mapping.
    if (values != null && !(isMapping(values) && Object.getPrototypeOf(values) === Object.prototype))
      this.fail('must be a mapping');
    this.#values = values ?? {};
  }

  fail(problem: string): never {
    throw new KubeconfigError(`${this.place}: ${problem}`);
  }

  keys(): string[] {
    return Object.keys(this.#values);
  }

  /** As in kubectl, null and empty text count as absent. */
  raw(key: string): unknown {
    const value = this.#values[key];
    return value === null || value === '' ? undefined : value;
  }

  has(key: string): boolean {
    return this.raw(key) !== undefined;
  }

  text(key: string): string | undefined {
    const value = this.raw(key);
    if (value === undefined || typeof value === 'string') return value;
    return this.fail(`${key} must be text; put it in quotes`);
  }

  requiredText(key: string): string {
    return this.text(key) ?? this.fail(`${key} is missing`);
  }

  flag(key: string): boolean {
    const value = this.raw(key) ?? false;
    return typeof value === 'boolean' ? value : this.fail(`${key} must be true or false, without quotes`);
  }

  texts(key: string): string[] {
    return this.#list(key).map((item, index) =>
      typeof item === 'string' ? item : this.fail(`${key}[${index}] must be text; put it in quotes`),
    );
  }

  mapping(key: string, place = `${this.place}: ${key}`): Fields {
    return new Fields(this.raw(key), place, this.directory);
  }

  mappings(key: string): Fields[] {
    return this.#list(key).map(
      (item, index) => new Fields(item, `${this.place}: ${key}[${index}]`, this.directory),
    );
  }

  path(key: string): string | undefined {
    const path = this.text(key);
    return path && resolve(this.directory, path);
  }

  /** From the file that `key` names, or from the base64 in `key-data`. */
  pem(key: string): Pem | undefined {
    const file = this.path(key);
    const encoded = this.text(`${key}-data`);
    if (file && encoded) this.fail(`has both ${key} and ${key}-data; keep one`);
    if (!encoded) return file ? { file } : undefined;
    const data = Buffer.from(encoded, 'base64').toString();
    return data.includes('-----BEGIN ') ? { data } : this.fail(`${key}-data must be PEM, encoded in base64`);
  }

  url(key: string, schemes: string[]): URL | undefined {
    const text = this.text(key);
    if (!text) return undefined;
    const url = URL.canParse(text) ? new URL(text) : undefined;
    if (url?.hostname && schemes.includes(url.protocol.slice(0, -1))) return url;
    return this.fail(`${key} must be a URL that starts with ${schemes.map((s) => `${s}://`).join(' or ')}`);
  }

  #list(key: string): unknown[] {
    const value = this.raw(key) ?? [];
    return Array.isArray(value) ? value : this.fail(`${key} must be a list`);
  }
}
