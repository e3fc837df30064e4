// Parsers for the text of a setting, for the functions' variables and for Longshore's own flags alike. A parser's
// error completes a sentence that starts with the setting's name, and `parseNamed` adds that name.
import { isIP } from 'node:net';
import { messageOf } from '../../infra/telemetry/message.ts';
import { isDnsLabel } from './names.ts';

const MILLISECONDS = { ns: 1e-6, us: 1e-3, µs: 1e-3, μs: 1e-3, ms: 1, s: 1000, m: 60_000, h: 3_600_000 };
const DURATION_PART = /(\d+(?:\.\d*)?|\.\d+)(ns|us|µs|μs|ms|s|m|h)/gy;
/** Go counts nanoseconds in 63 bits. */
const LONGEST_GO_DURATION_MS = 2 ** 63 / 1e6;
/** Node fires a timer of over 24.8 days at once. */
const LONGEST_TIMER = '576h';
const DAY_MS = 86_400_000;

/** Variables by name, such as `process.env`. */
export type Environment = Record<string, string | undefined>;

/** Throws an error whose message completes "NAME …". */
export type Parser<T> = (text: string) => T;

export interface ListenAddress {
  host: string;
  port: number;
}

/** The value of the first of `names` that is set and not blank. A wrong one is an error that names the variable. */
export function readSetting<T>(env: Environment, names: string[], parse: Parser<T>): T | undefined {
  const name = names.find((each) => env[each]?.trim());
  return name === undefined ? undefined : parseNamed(name, env[name]!.trim(), parse);
}

/** Parses a setting's text, and puts the setting's name in front of the parser's error. */
export function parseNamed<T>(name: string, text: string, parse: Parser<T>): T {
  try {
    return parse(text);
  } catch (cause) {
    throw new Error(`${name} ${messageOf(cause)}`, { cause });
  }
}

/** Throws a parser's error: what the setting must be, and what it is. */
export function refuse(wanted: string, text: string): never {
  throw new Error(`must be ${wanted}, not ${quote(text)}`);
}

/** Repeats a value in a message. It may be a URL given to the wrong setting, so credentials are left out. */
export function quote(text: string): string {
  const shown = text.replace(/:\/\/.*@/s, '://***@');
  return JSON.stringify(shown.length > 80 ? `${shown.slice(0, 80)}…` : shown);
}

export const verbatim: Parser<string> = (text) => text;

export function matching(pattern: RegExp, rule: string): Parser<string> {
  return (text) => (pattern.test(text.trim()) ? text.trim() : refuse(rule, text));
}

export function oneOf<const Choice extends string>(...choices: Choice[]): Parser<Choice> {
  return (text) =>
    choices.find((choice) => choice === text.trim().toLowerCase()) ??
    refuse(`one of ${choices.join(', ')}`, text);
}

/** As Go reads a boolean. */
export const parseFlag: Parser<boolean> = (text) => {
  if (/^(1|t|true)$/i.test(text)) return true;
  return /^(0|f|false)$/i.test(text) ? false : refuse('true or false', text);
};

export const boolean: Parser<boolean> = (text) => parseFlag(text.trim());

/** A whole number above 0. */
export const parseCount: Parser<number> = (text) =>
  /^[1-9]\d{0,8}$/.test(text) ? Number(text) : refuse('a whole number above 0', text);

export function integer(least: number, most: number): Parser<number> {
  return (text) => {
    const value = /^\d+$/.test(text.trim()) ? Number(text) : Number.NaN;
    return value >= least && value <= most ? value : refuse(`a whole number from ${least} to ${most}`, text);
  };
}

/** The distinct entries of a list that commas or white space separate. */
export const parseList: Parser<string[]> = (text) => distinct(text.split(/[\s,]+/));

/** The distinct entries of a comma list. An entry may hold spaces, as a path does. An empty list is refused. */
export function commaList(text: string, what: string): string[] {
  const entries = distinct(text.split(',').map((entry) => entry.trim()));
  if (entries.length === 0) throw new Error(`is ${quote(text)}, which names no ${what}`);
  return entries;
}

function distinct(entries: string[]): string[] {
  return [...new Set(entries.filter(Boolean))];
}

/** The milliseconds in a Go duration such as `1h30m`. Undefined for other text, or a negative duration. */
export function parseDuration(text: string): number | undefined {
  const unsigned = text.trim().replace(/^\+/, '');
  if (unsigned === '0') return 0;
  const parts = [...unsigned.matchAll(DURATION_PART)];
  if (parts.length === 0 || parts.map(([part]) => part).join('') !== unsigned) return undefined;
  const total = parts.reduce((sum, [, count, unit]) => sum + Number(count) * MILLISECONDS[unit as 'ms'], 0);
  return total <= LONGEST_GO_DURATION_MS ? Math.round(total) : undefined;
}

/** A Go duration such as `1h30m`, in milliseconds. It may be 0. */
export const parsePeriod: Parser<number> = (text) =>
  parseDuration(text) ?? refuse('a duration such as 30s, 5m or 1h30m', text);

/** A duration that a timer can wait for. */
export const parseDelay: Parser<number> = (text) => {
  const delay = parsePeriod(text);
  return delay > 0 && delay <= DAY_MS ? delay : refuse('above 0 and at most 24h', text);
};

/** A Go duration within these bounds, in milliseconds. */
export function duration(shortest: string, longest = LONGEST_TIMER): Parser<number> {
  return (text) => {
    const value = parseDuration(text) ?? refuse('a duration with a unit, such as 500ms, 20s or 1h30m', text);
    const isWithin = value >= parsePeriod(shortest) && value <= parsePeriod(longest);
    return isWithin ? value : refuse(`from ${shortest} to ${longest}`, text);
  };
}

export function dnsLabel(text: string): string {
  const name = text.trim();
  if (isDnsLabel(name)) return name;
  throw new Error(
    `has the invalid name ${quote(name)}: a name is at most 63 lower-case letters, digits and hyphens, ` +
      'and starts and ends with a letter or digit',
  );
}

/** A server's address, perhaps with a path, and without a slash at the end. */
export function serverUrl(...schemes: string[]): Parser<string> {
  return (text) => {
    const url = URL.canParse(text.trim()) ? new URL(text.trim()) : undefined;
    if (url && schemes.includes(url.protocol.slice(0, -1)) && url.href === url.origin + url.pathname) {
      return url.href.replace(/\/+$/, '');
    }
    const starts = schemes.map((scheme) => `${scheme}://`).join(' or ');
    return refuse(`${starts} and a host, with no credentials or query`, text);
  };
}

/** Reads `host:port`, `[ipv6]:port` or `:port`. As in Go, an empty host means every interface. */
export function listenAddress(text: string): ListenAddress {
  const [, ipv6, host = ipv6, port] = /^(?:\[(.+)\]|([\w.-]*)):(\d+)$/.exec(text.trim()) ?? [];
  if (host === undefined || (ipv6 && isIP(ipv6) !== 6) || Number(port) > 65_535) {
    refuse('host:port, such as 127.0.0.1:8080 or [::]:8080', text);
  }
  return { host, port: Number(port) };
}
