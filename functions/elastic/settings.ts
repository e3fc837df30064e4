// The settings in a `config`, whose keys may be dotted, nested or both, and the roles that they give a node.
import { encodeJson } from 'longshore';
import type { Http, NodeSet } from './schema.ts';

export type Settings = Record<string, unknown>;

/** Coldest first. */
export const TIERS = ['data_frozen', 'data_cold', 'data_warm', 'data_hot', 'data_content'];
const DEFAULT_ROLES = ['master', 'data', 'ingest', 'ml', 'transform', 'remote_cluster_client'];
export const ROLES = [...DEFAULT_ROLES, ...TIERS, 'voting_only'];

/** Each setting under its dotted name. One that is spelt in two ways comes twice. */
export function settingEntries(config: Settings = {}, prefix = ''): [string, unknown][] {
  return Object.entries(config).flatMap(([key, value]): [string, unknown][] => {
    if (typeof value !== 'object' || Array.isArray(value)) return [[prefix + key, value]];
    return settingEntries((value ?? {}) as Settings, `${prefix}${key}.`);
  });
}

export const flatten = (config?: Settings): Settings => Object.fromEntries(settingEntries(config));

/** The text of a settings file, in order of name. Values are written as JSON, which YAML reads without guessing. */
export function settingsFile(settings: Settings): string {
  const names = Object.keys(settings).filter((name) => settings[name] !== undefined);
  const keyOf = (name: string): string => (/^\w[\w.-]*$/.test(name) ? name : JSON.stringify(name));
  const lines = names.sort().map((name) => `${keyOf(name)}: ${encodeJson(settings[name])}\n`);
  return lines.join('');
}

/** The roles of a set's nodes. `data` brings every tier with it. */
export function rolesOf({ config }: NodeSet): string[] {
  const given = [flatten(config)['node.roles'] ?? DEFAULT_ROLES].flat().map(String).join(',');
  const roles = given.split(/[\s,]+/).filter(Boolean);
  return roles.includes('data') ? [...roles, ...TIERS] : roles;
}

export function isSingleNode({ config }: NodeSet): boolean {
  return flatten(config)['discovery.type'] === 'single-node';
}

export function schemeOf(http: Http): 'http' | 'https' {
  return http?.tls?.selfSignedCertificate?.disabled && !http.tls.certificate?.secretName ? 'http' : 'https';
}
