// Keeps the values of Secrets out of the errors of a run, which go to logs, status, Events and Redis.
import { fieldOf, isMapping } from '../../infra/primitives/json.ts';
import { messageWithCauses } from '../../infra/telemetry/message.ts';
import type { ObjectSource } from '../model/object-source.ts';
import { isSecret } from '../sdk/declarations.ts';
import type { Kind } from '../sdk/kind.ts';
import { tapped } from './reader.ts';

/** A shorter value, such as `true` or a port, is no secret, and hiding it would garble the rest. */
const MIN_LENGTH = 6;
/** An error of `JSON.parse` quotes some ten characters of its input, which a search for whole values would miss. */
const JSON_EXCERPT = /^(.*?)Unexpected token .* is not valid JSON/s;

/** The values of the Secrets, and the tokens, that one run has read or written. */
export class SecretValues {
  private readonly encoded = new Set<string>();

  reading(source: ObjectSource): ObjectSource {
    return tapped(source, (kind, object) => this.note(kind, object));
  }

  note<T>(kind: Kind, object: T): T {
    const data = isSecret(kind) && fieldOf(object, 'data');
    for (const value of isMapping(data) ? Object.values(data) : []) this.encoded.add(String(value));
    const token =
      kind.unstored &&
      (fieldOf(fieldOf(object, 'status'), 'token') ?? fieldOf(fieldOf(object, 'spec'), 'token'));
    if (typeof token === 'string') this.noteText(token);
    return object;
  }

  noteText(value: string): void {
    this.encoded.add(Buffer.from(value).toString('base64'));
  }

  /** The text of anything thrown and of its causes, without the values. */
  describe(error: unknown): string {
    return messageWithCauses(error, (message) => this.hide(message));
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
