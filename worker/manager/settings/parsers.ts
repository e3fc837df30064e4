import { isIP } from 'node:net';
import { parseDuration } from '../../sdk/duration.ts';
import { isDnsLabel } from '../../sdk/names.ts';

/** Node fires a timer of over 24.8 days at once. */
const LONGEST_DURATION = '576h';

export interface ListenAddress {
  host: string;
  port: number;
}

/** Repeats a value in a message. It may be a URL given to the wrong setting, so credentials are left out. */
export function quote(text: string): string {
  const shown = text.replace(/:\/\/.*@/s, '://***@');
  return JSON.stringify(shown.length > 80 ? `${shown.slice(0, 80)}…` : shown);
}

export function verbatim(text: string): string {
  return text;
}

/** The distinct entries of a comma list, without blanks. A list of nothing but blanks is refused. */
export function commaList(text: string, what: string): string[] {
  const entries = text.split(',').map((entry) => entry.trim());
  if (!entries.some(Boolean)) throw new Error(`is ${quote(text)}, which names no ${what}`);
  return [...new Set(entries.filter(Boolean))];
}

export function dnsLabel(text: string): string {
  const name = text.trim();
  if (isDnsLabel(name)) return name;
  throw new Error(
    `has the invalid name ${quote(name)}: a name is at most 63 lower-case letters, digits and hyphens, ` +
      'and starts and ends with a letter or digit',
  );
}

export function matching(pattern: RegExp, rule: string): (text: string) => string {
  return (text) => {
    if (!pattern.test(text.trim())) throw new Error(`must be ${rule}, not ${quote(text)}`);
    return text.trim();
  };
}

export function oneOf<const Choice extends string>(...choices: Choice[]): (text: string) => Choice {
  return (text) => {
    const choice = choices.find((candidate) => candidate === text.trim().toLowerCase());
    if (!choice) throw new Error(`must be one of ${choices.join(', ')}, not ${quote(text)}`);
    return choice;
  };
}

export function boolean(text: string): boolean {
  return ['true', '1'].includes(oneOf('true', 'false', '1', '0')(text));
}

export function integer(least: number, most: number): (text: string) => number {
  return (text) => {
    const value = /^\d+$/.test(text.trim()) ? Number(text) : Number.NaN;
    if (value >= least && value <= most) return value;
    throw new Error(`must be a whole number from ${least} to ${most}, not ${quote(text)}`);
  };
}

/** Reads a duration as Kubernetes writes it, such as `1h30m`, into milliseconds. */
export function duration(shortest: string, longest = LONGEST_DURATION): (text: string) => number {
  return (text) => {
    const value = millisecondsOf(text);
    if (Number.isNaN(value)) {
      throw new Error(`must be a duration with a unit, such as 500ms, 20s or 1h30m, not ${quote(text)}`);
    }
    if (value >= millisecondsOf(shortest) && value <= millisecondsOf(longest)) return value;
    throw new Error(`must be from ${shortest} to ${longest}, not ${quote(text)}`);
  };
}

function millisecondsOf(text: string): number {
  return parseDuration(text) ?? Number.NaN;
}

/** A server's address, perhaps with a path, and without a slash at the end. */
export function serverUrl(...schemes: string[]): (text: string) => string {
  return (text) => {
    const url = URL.canParse(text.trim()) ? new URL(text.trim()) : undefined;
    if (url && schemes.includes(url.protocol.slice(0, -1)) && url.href === url.origin + url.pathname) {
      return url.href.replace(/\/+$/, '');
    }
    const starts = schemes.map((scheme) => `${scheme}://`).join(' or ');
    throw new Error(`must be ${starts} and a host, with no credentials or query, not ${quote(text)}`);
  };
}

/** Reads `host:port`, `[ipv6]:port` or `:port`. As in Go, an empty host means every interface. */
export function listenAddress(text: string): ListenAddress {
  const [, ipv6, host = ipv6, port] = /^(?:\[(.+)\]|([\w.-]*)):(\d+)$/.exec(text.trim()) ?? [];
  if (host === undefined || (ipv6 && isIP(ipv6) !== 6) || Number(port) > 65_535) {
    throw new Error(`must be host:port, such as 127.0.0.1:8080 or [::]:8080, not ${quote(text)}`);
  }
  return { host, port: Number(port) };
}
