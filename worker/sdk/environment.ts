// Helpers for a function that reads its settings from the environment.
import { messageOf } from '../../infra/telemetry/message.ts';
import { parseDuration } from './duration.ts';

/** Variables by name, such as `process.env`. */
export type Environment = Record<string, string | undefined>;

/** Throws an error whose message completes "NAME …". */
export type Parser<T> = (text: string) => T;

/** The value of the first of `names` that is set and not blank. A wrong one is an error that names the variable. */
export function readSetting<T>(env: Environment, names: string[], parse: Parser<T>): T | undefined {
  for (const name of names) {
    const text = env[name]?.trim();
    if (!text) continue;
    try {
      return parse(text);
    } catch (cause) {
      throw new Error(`${name} ${messageOf(cause)}`, { cause });
    }
  }
  return undefined;
}

function refuse(wanted: string, text: string): never {
  throw new Error(`must be ${wanted}, not ${JSON.stringify(text)}`);
}

/** As Go reads a boolean. */
export const parseFlag: Parser<boolean> = (text) => {
  if (/^(1|t|true)$/i.test(text)) return true;
  return /^(0|f|false)$/i.test(text) ? false : refuse('true or false', text);
};

/** A whole number above 0. */
export const parseCount: Parser<number> = (text) =>
  /^[1-9]\d{0,8}$/.test(text) ? Number(text) : refuse('a whole number above 0', text);

/** The distinct entries of a list that commas or white space separate. */
export const parseList: Parser<string[]> = (text) => [...new Set(text.split(/[\s,]+/).filter(Boolean))];

/** A Go duration such as `1h30m`, in milliseconds. It may be 0. */
export const parsePeriod: Parser<number> = (text) =>
  parseDuration(text) ?? refuse('a duration such as 30s, 5m or 1h30m', text);

const DAY_MS = 86_400_000;

/** A duration that a timer can wait for. */
export const parseDelay: Parser<number> = (text) => {
  const delay = parsePeriod(text);
  return delay > 0 && delay <= DAY_MS ? delay : refuse('above 0 and at most 24h', text);
};
