// The settings of the HTTP API, for the processes that serve it and for the commands that call it.
import { serverUrl, verbatim } from '../../sdk/parsers.ts';
import { DEFAULT_LISTEN, type SettingTable } from './settings.ts';

const SHORTEST_TOKEN = 16;
/** What can follow `Bearer` in a header. */
const TOKEN = /^[!-~]+$/;

/** For the commands that serve the API. */
export const API = {
  apiToken: {
    variable: 'LONGSHORE_API_TOKEN',
    help: `the administrator's bearer token for the API, at least ${SHORTEST_TOKEN} characters`,
    parse: administratorToken,
  },
  apiAudience: {
    flag: '--api-audience <name>',
    variable: 'LONGSHORE_API_AUDIENCE',
    help: "audience that hub tokens must be issued for; unless given, the hub's own",
    parse: verbatim,
  },
  tlsCertFile: {
    flag: '--tls-cert-file <path>',
    variable: 'LONGSHORE_TLS_CERT_FILE',
    help: 'PEM certificate chain with which --listen serves HTTPS; read again when it changes',
    parse: verbatim,
  },
  tlsKeyFile: {
    flag: '--tls-key-file <path>',
    variable: 'LONGSHORE_TLS_KEY_FILE',
    help: 'PEM private key of that certificate',
    parse: verbatim,
  },
} satisfies SettingTable;

/** For the commands that call the API. */
export const API_CLIENT = {
  server: {
    flag: '--server <url>',
    variable: 'LONGSHORE_SERVER',
    help: "address of Longshore's API",
    default: `http://${DEFAULT_LISTEN.host}:${DEFAULT_LISTEN.port}`,
    parse: serverUrl('http', 'https'),
  },
  caFile: {
    flag: '--ca-file <path>',
    variable: 'LONGSHORE_CA_FILE',
    help: "PEM certificates that sign the server's, in place of the system's",
    parse: verbatim,
  },
  tokenFile: {
    flag: '--token-file <path>',
    variable: 'LONGSHORE_TOKEN_FILE',
    help: 'file with the bearer token, in place of LONGSHORE_API_TOKEN',
    parse: verbatim,
  },
  apiToken: {
    variable: 'LONGSHORE_API_TOKEN',
    help: "the bearer token: the administrator's, or one from the hub",
    parse: bearerToken,
  },
} satisfies SettingTable;

/** Trims what a file or a Secret may add. No message repeats the token. */
export function bearerToken(text: string): string {
  const token = text.trim();
  if (!TOKEN.test(token)) throw new Error('must be one word of printable ASCII characters');
  return token;
}

function administratorToken(text: string): string {
  const token = bearerToken(text);
  if (token.length >= SHORTEST_TOKEN) return token;
  throw new Error(`must be at least ${SHORTEST_TOKEN} characters. Make one with: openssl rand -hex 32`);
}
