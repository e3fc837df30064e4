import { tmpdir } from 'node:os';
import { resolve } from 'node:path';
import {
  type Environment,
  parseCount,
  parseDelay,
  parseFlag,
  parseList,
  parsePeriod,
  readSetting,
} from 'longshore';
import { readScanLimits, readScope, type ScanLimits, type Scope } from '../reports/index.ts';
import { type LoginRule, parseLoginRules } from './login-programs.ts';
import type { ScratchSettings } from './scratch.ts';

export interface Settings extends ScanLimits {
  /** Trivy's names for what is looked for. With none, the function is disabled. */
  scanners: ('vuln' | 'secret')[];
  logins: LoginRule[];
  scope: Scope;
  /** Milliseconds for which a report stands. */
  ttl: number;
  maxReportBytes: number;
  maxImageBytes: number;
  scratch: ScratchSettings;
  /** For an image whose nodes are unknown. */
  platform: string;
  registries: { allowed: string[]; plainHttp: string[]; proxy: string | undefined };
  trivy: TrivySettings;
}

export interface TrivySettings {
  program: string;
  server: string | undefined;
  token: string | undefined;
  tokenHeader: string | undefined;
  /** A Trivy cache directory that the operator fills. Nothing is downloaded then. */
  supplied: string | undefined;
  downloadTo: string;
  repository: string | undefined;
  javaRepository: string | undefined;
  /** Milliseconds between looks for a newer database. */
  checkInterval: number;
  /** What a scan, and a download of a database, get of the worker's environment. */
  scanEnv: Environment;
  downloadEnv: Environment;
}

const OWN = 'LONGSHORE_VULNERABILITIES';
const PROXIES = ['HTTPS_PROXY', 'HTTP_PROXY', 'NO_PROXY'].flatMap((name) => [name, name.toLowerCase()]);
const ROUTE_VARIABLES = ['SSL_CERT_FILE', 'SSL_CERT_DIR', ...PROXIES];
const LOGIN_VARIABLES = ['HOME', 'DOCKER_CONFIG', 'TRIVY_USERNAME', 'TRIVY_PASSWORD'];
const REPORT_BYTES = { least: 20_000, usual: 1_000_000, most: 1_400_000 };

export function readSettings(env: Environment): Settings {
  const read = <T>(name: string, parse: (text: string) => T, ...aliases: string[]): T | undefined =>
    readSetting(env, [`${OWN}_${name}`, ...aliases.map((alias) => `OPERATOR_${alias}`)], parse);
  const ttl = read('REPORT_TTL', parsePeriod, 'VULNERABILITY_SCANNER_REPORT_TTL', 'SCANNER_REPORT_TTL');
  const vulnerabilities = read('ENABLED', parseFlag, 'VULNERABILITY_SCANNER_ENABLED') ?? true;
  const secrets = read('EXPOSED_SECRETS', parseFlag, 'EXPOSED_SECRET_SCANNER_ENABLED') ?? vulnerabilities;
  return {
    ...readScanLimits(env, OWN),
    scanners: [...(vulnerabilities ? ['vuln' as const] : []), ...(secrets ? ['secret' as const] : [])],
    logins: read('LOGINS', (text) => parseLoginRules(text, env)) ?? [],
    scope: readScope(env, 'VULNERABILITY'),
    ttl: ttl === 0 ? Number.MAX_SAFE_INTEGER : (ttl ?? 24 * 3_600_000),
    maxReportBytes: read('MAX_REPORT_BYTES', parseReportBytes) ?? REPORT_BYTES.usual,
    maxImageBytes: (read('MAX_IMAGE_MEGABYTES', parseCount) ?? 10_000) * 1e6,
    scratch: {
      directory: resolve(env.TMPDIR || tmpdir()),
      bytes: (read('SCRATCH_MEGABYTES', parseCount) ?? Infinity) * 1e6,
    },
    platform: read('PLATFORM', parsePlatform) ?? 'linux/amd64',
    registries: {
      allowed: read('REGISTRIES', parseList) ?? ['*'],
      plainHttp: read('HTTP_REGISTRIES', parseHosts) ?? [],
      proxy: read('PROXY', parseProxy),
    },
    // Only the search for vulnerabilities has a use for a server.
    trivy: { ...readTrivySettings(env), ...(!vulnerabilities && { server: undefined }) },
  };
}

function readTrivySettings(env: Environment): TrivySettings {
  const read = <T>(name: string, parse: (text: string) => T): T | undefined =>
    readSetting(env, [`LONGSHORE_TRIVY_${name}`], parse);
  const pick = (names: string[]): Environment => Object.fromEntries(names.map((name) => [name, env[name]]));
  const program = readSetting(env, ['LONGSHORE_TRIVY'], String) ?? 'trivy';
  return {
    program: program.includes('/') ? resolve(program) : program,
    server: read('SERVER', parseServer),
    token: read('TOKEN', String),
    tokenHeader: read('TOKEN_HEADER', String),
    supplied: read('DB_DIR', resolve),
    downloadTo: read('DOWNLOAD_DIR', resolve) ?? tmpdir(),
    repository: read('DB_REPOSITORY', String),
    javaRepository: read('JAVA_DB_REPOSITORY', String),
    checkInterval: read('DB_CHECK_INTERVAL', parseDelay) ?? 15 * 60_000,
    scanEnv: pick(ROUTE_VARIABLES),
    downloadEnv: pick([...ROUTE_VARIABLES, ...LOGIN_VARIABLES]),
  };
}

function parseReportBytes(text: string): number {
  const bytes = parseCount(text);
  if (bytes >= REPORT_BYTES.least && bytes <= REPORT_BYTES.most) return bytes;
  throw new Error(`must be from ${REPORT_BYTES.least} to ${REPORT_BYTES.most}, not ${bytes}`);
}

function parsePlatform(text: string): string {
  if (/^[a-z\d]+\/[a-z\d]+$/.test(text)) return text;
  throw new Error(`must be like linux/arm64, not ${JSON.stringify(text)}`);
}

/** As `URL.host` spells them, so without port 80. */
function parseHosts(text: string): string[] {
  return parseList(text).map((entry) => {
    if (/^[\w.:[\]-]+$/.test(entry) && URL.canParse(`http://${entry}`))
      return new URL(`http://${entry}`).host;
    throw new Error('must list hosts, each with an optional :PORT and nothing else');
  });
}

/** These two never quote the value, which may hold a password. */
function parseServer(text: string): string {
  if (/^https?:\/\/[^@]+$/.test(text) && URL.canParse(text)) return text.replace(/\/+$/, '');
  throw new Error('must be an http:// or https:// URL without a login');
}

function parseProxy(text: string): string {
  if (/^(https?|socks5):\/\//.test(text) && URL.canParse(text)) return text;
  throw new Error('must be an http://, https:// or socks5:// URL');
}
