// The logins that issue short-lived credentials: client-go's exec plugins, and OIDC refresh tokens. This module is
// loaded only for a config that has one. No error quotes a token, an argument or a secret variable.

import { execFile, type ExecFileException, spawn, type SpawnOptions } from 'node:child_process';
import { once } from 'node:events';
import { text } from 'node:stream/consumers';
import { isatty } from 'node:tty';
import { promisify } from 'node:util';
import { isMapping, parseJson } from '../primitives/json.ts';
import type { ClusterConfig, ExecConfig, IssuedCredential, LogIn } from './config.ts';
import { oidcLogIn } from './oidc.ts';

export function createLogIn(config: ClusterConfig, timeoutMs: number): LogIn {
  const { login } = config;
  if (login.type === 'exec') return execLogIn(login.exec, config, timeoutMs);
  if (login.type === 'oidc') return oidcLogIn(login.oidc, config.name, timeoutMs);
  throw new TypeError(`${login.type} credentials need no login`);
}

const MAX_OUTPUT_BYTES = 2 ** 20;
const SECRET_NAME = /secret|token|password|key/i;
/** Shorter values of inherited variables are switches such as `1`, and masking those would garble the text. */
const MIN_INHERITED_SECRET_LENGTH = 6;
/** A person may have to find a browser and a second factor. */
const INTERACTIVE_TIMEOUT_MS = 300_000;

/** Runs a client-go credential plugin, without a shell. */
function execLogIn(exec: ExecConfig, cluster: ClusterConfig, timeoutMs: number): LogIn {
  const { interactiveMode = 'Never' } = exec;
  const interactive = interactiveMode !== 'Never' && isatty(0) && isatty(2);
  const timeout = interactive ? INTERACTIVE_TIMEOUT_MS : timeoutMs;
  return async (ca, signal) => {
    if (interactiveMode === 'Always' && !interactive)
      throw pluginError(exec, 'has interactiveMode Always, and this process has no terminal');
    const env = {
      ...process.env,
      ...exec.env,
      KUBERNETES_EXEC_INFO: execInfo(exec, cluster, ca, interactive),
    };
    const running = (interactive ? runOnTerminal : run)(exec, {
      env,
      signal,
      timeout,
      killSignal: 'SIGKILL',
    });
    const output = await running.catch((error: ExecFileException) => {
      throw pluginError(exec, describeFailure(exec, error, timeout));
    });
    return readExecCredential(exec, output);
  };
}

type RunOptions = Pick<SpawnOptions, 'env' | 'signal' | 'timeout' | 'killSignal'>;

async function run({ command, args }: ExecConfig, options: RunOptions): Promise<string> {
  const running = promisify(execFile)(command, args, { ...options, maxBuffer: MAX_OUTPUT_BYTES });
  running.child.stdin?.end();
  return (await running).stdout;
}

/** The plugin can ask for a code, or show where to log in. It fails in the form that `execFile` does. */
async function runOnTerminal({ command, args }: ExecConfig, options: RunOptions): Promise<string> {
  const child = spawn(command, args, { ...options, stdio: ['inherit', 'pipe', 'inherit'] });
  const [output] = await Promise.all([text(child.stdout), once(child, 'exit')]);
  const { exitCode: code, signalCode: signal, killed } = child;
  if (code !== 0) throw Object.assign(new Error('The plugin failed'), { code, signal, killed });
  return output;
}

function execInfo(
  exec: ExecConfig,
  config: ClusterConfig,
  ca: string | undefined,
  interactive: boolean,
): string {
  const cluster = {
    server: config.server,
    'tls-server-name': config.tlsServerName,
    'insecure-skip-tls-verify': config.insecureSkipTlsVerify || undefined,
    'certificate-authority-data': ca && Buffer.from(ca).toString('base64'),
    'proxy-url': config.proxyUrl,
    config: exec.clusterExtension,
  };
  const spec = { interactive, cluster: exec.provideClusterInfo ? cluster : undefined };
  return JSON.stringify({ apiVersion: exec.apiVersion, kind: 'ExecCredential', spec });
}

function readExecCredential(exec: ExecConfig, output: string): IssuedCredential {
  const credential = parseJson(output);
  if (!isMapping(credential) || !isMapping(credential.status)) {
    throw pluginError(exec, 'did not print an ExecCredential with a status, as JSON');
  }
  if (credential.apiVersion !== exec.apiVersion) {
    throw pluginError(exec, `did not answer in ${exec.apiVersion}, which the kubeconfig asks for`);
  }
  const { status } = credential;
  const field = (name: string): string | undefined =>
    (typeof status[name] === 'string' && status[name]) || undefined;
  const [token, cert, key] = ['token', 'clientCertificateData', 'clientKeyData'].map(field);
  if (!cert !== !key || !(token || cert)) {
    throw pluginError(exec, 'must give a token, or a client certificate with its key');
  }
  const expiry = field('expirationTimestamp');
  const expiresAt = expiry ? Date.parse(expiry) : Infinity;
  if (Number.isNaN(expiresAt)) throw pluginError(exec, 'gave an expirationTimestamp that is not a time');
  return { token, cert, key, expiresAt };
}

/** Node's own message quotes the arguments, where client secrets are often passed. */
function describeFailure(exec: ExecConfig, error: ExecFileException, timeoutMs: number): string {
  if (error.code === 'ENOENT')
    return `was not found${exec.installHint ? `. ${exec.installHint.trim()}` : ''}`;
  if (error.code === 'ERR_CHILD_PROCESS_STDIO_MAXBUFFER') return 'printed more than 1 MiB';
  if (typeof error.code === 'string') return `could not be run (${error.code})`;
  const ending = error.killed
    ? `did not finish within ${timeoutMs / 1000} s`
    : `ended with ${error.signal ?? `status ${error.code}`}`;
  const said = maskSecrets(exec, error.stderr ?? '')
    .replace(/\s+/g, ' ')
    .trim()
    .slice(-400);
  return said ? `${ending}: ${said}` : ending;
}

/** A plugin's stderr says how to log in again, but may echo its settings, Longshore's own or a token. */
function maskSecrets({ env, args }: ExecConfig, text: string): string {
  const named = [...Object.entries(env).map(([name, value]) => `${name}=${value}`), ...args];
  const secrets = named.flatMap((entry, index) => {
    const [name = '', ...value] = entry.split('=');
    if (!SECRET_NAME.test(name)) return [];
    return value.length > 0 ? [value.join('=')] : name.startsWith('-') ? [named[index + 1] ?? ''] : [];
  });
  const inherited = Object.entries(process.env).flatMap(([name, value = '']) =>
    SECRET_NAME.test(name) && value.length >= MIN_INHERITED_SECRET_LENGTH ? [value] : [],
  );
  return [...secrets, ...inherited]
    .filter(Boolean)
    .sort((a, b) => b.length - a.length)
    .reduce((masked, secret) => masked.replaceAll(secret, '***'), text)
    .replace(/:\/\/[^\s/]{1,512}@/g, '://***@')
    .replace(/[\w+/=.~-]{24,}/g, (word) => (/\d/.test(word) ? '***' : word));
}

function pluginError({ command }: ExecConfig, problem: string): Error {
  return new Error(`the exec plugin ${command} ${problem}`);
}
