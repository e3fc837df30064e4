// Keeps the values of Secrets out of the errors of a run, which go to logs, status, Events and Redis.
import { fieldOf, isMapping } from '../../infra/primitives/json.ts';
import type { ObjectSource } from '../model/object-source.ts';
import { tapped } from './object-sources.ts';
import { isSecret } from '../sdk/declarations.ts';
import type { Kind } from '../sdk/kind.ts';
import type { Fields } from './json.ts';
import type { Send } from './writer.ts';

/** A shorter value, such as `true` or a port, is no secret, and hiding it would garble the rest. */
const MIN_LENGTH = 6;
/** V8 quotes some ten characters around the fault, so they cannot be found by comparing whole values. */
const JSON_EXCERPT = /^(.*?)Unexpected token .* is not valid JSON/s;

/** `stringData` is write-only, so a Secret, or a patch of one, can be compared only in the form that is stored. */
export function withDataOnly<T extends object>(secret: T): T {
  const { stringData, ...rest } = secret as Fields;
  if (stringData === undefined || stringData === null) return secret;
  if (!isMapping(stringData)) throw new TypeError('The stringData of a Secret must be an object');
  const encoded = Object.entries(stringData).map(([name, text]): [string, string | null] => {
    if (text === null || typeof text === 'string')
      return [name, text && Buffer.from(text).toString('base64')];
    throw new TypeError(
      `stringData.${name} of a Secret must be a string, not a value of type ${typeof text}`,
    );
  });
  return { ...rest, data: { ...(rest.data as Fields), ...Object.fromEntries(encoded) } } as T;
}

/** Spells out a patch's `data: null` key by key, so that it can be joined with `stringData`. */
export function withKeysRemoved(patch: Fields, secret: object): Fields {
  if (patch.data !== null || !patch.stringData) return patch;
  const names = Object.keys(fieldOf(secret, 'data') ?? {});
  return { ...patch, data: Object.fromEntries(names.map((name) => [name, null])) };
}

/** The values of the Secrets that one run has read or written. */
export class SecretValues {
  private readonly encoded = new Set<string>();

  reading(source: ObjectSource): ObjectSource {
    return tapped(source, (kind, object) => this.note(kind, object));
  }

  sending(send: Send): Send {
    return (request, current) => {
      this.note(request.type, request.body);
      return send(request, current);
    };
  }

  note<T>(kind: Kind, object: T): T {
    const data = isSecret(kind) && fieldOf(object, 'data');
    for (const value of isMapping(data) ? Object.values(data) : []) this.encoded.add(String(value));
    return object;
  }

  hide(text: string): string {
    if (this.encoded.size === 0) return text;
    const forms = [...this.encoded].flatMap((encoded) => {
      const value = Buffer.from(encoded, 'base64').toString().trim();
      return value.length < MIN_LENGTH
        ? []
        : [encoded, value, JSON.stringify(value).slice(1, -1), encodeURIComponent(value)];
    });
    return forms
      .sort((a, b) => b.length - a.length)
      .reduce(
        (rest, form) => rest.replaceAll(form, '***'),
        text.replace(JSON_EXCERPT, '$1The text is not valid JSON'),
      );
  }
}
