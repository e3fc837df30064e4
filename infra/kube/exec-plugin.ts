import { execFile, type ExecFileException } from 'node:child_process';
import type { ClusterConfig, ExecConfig } from './config.ts';
import type { Grant, LogIn } from './credentials.ts';
import { isMapping, parseJson } from '../primitives/json.ts';

const MAX_OUTPUT_BYTES = 2 ** 20;
const SECRET_NAME = /secret|token|password|key/i;
/** Shorter values of inherited variables are switches such as `1`, and masking those would garble the text. */
const MIN_INHERITED_SECRET_LENGTH = 6;

/** Runs a client-go credential plugin, without a shell or a terminal. */
export function execLogIn(exec: ExecConfig, cluster: ClusterConfig, timeoutMs: number): LogIn {
  return async (ca, signal) => {
    const env = { ...process.env, ...exec.env, KUBERNETES_EXEC_INFO: execInfo(exec, cluster, ca) };
    const options = { env, signal, timeout: timeoutMs, maxBuffer: MAX_OUTPUT_BYTES };
    const output = await new Promise<string>((resolve, reject) => {
      const child = execFile(
        exec.command,
        exec.args,
        { ...options, killSignal: 'SIGKILL' },
        (error, out, err) =>
          error ? reject(pluginError(exec, describeFailure(exec, error, err, timeoutMs))) : resolve(out),
      );
      child.stdin?.end();
    });
    return readGrant(exec, output);
  };
}

function execInfo(exec: ExecConfig, config: ClusterConfig, ca: string | undefined): string {
  const cluster = {
    server: config.server,
    'tls-server-name': config.tlsServerName,
    'insecure-skip-tls-verify': config.insecureSkipTlsVerify || undefined,
    'certificate-authority-data': ca && Buffer.from(ca).toString('base64'),
    'proxy-url': config.proxyUrl,
    config: exec.clusterExtension,
  };
  const spec = { interactive: false, cluster: exec.provideClusterInfo ? cluster : undefined };
  return JSON.stringify({ apiVersion: exec.apiVersion, kind: 'ExecCredential', spec });
}

function readGrant(exec: ExecConfig, output: string): Grant {
  const credential = parseJson(output);
  if (!isMapping(credential) || !isMapping(credential.status)) {
    throw pluginError(exec, 'did not print an ExecCredential with a status, as JSON');
  }
  if (credential.apiVersion !== exec.apiVersion) {
    throw pluginError(exec, `did not answer in ${exec.apiVersion}, which the kubeconfig asks for`);
  }
  const { status } = credential;
  const [token, cert, key, expiry] = [
    'token',
    'clientCertificateData',
    'clientKeyData',
    'expirationTimestamp',
  ]
    .map((field) => status[field])
    .map((value) => (typeof value === 'string' && value ? value : undefined));
  if (!cert !== !key || !(token || cert)) {
    throw pluginError(exec, 'must give a token, or a client certificate with its key');
  }
  const expiresAt = expiry ? Date.parse(expiry) : Infinity;
  if (Number.isNaN(expiresAt)) throw pluginError(exec, 'gave an expirationTimestamp that is not a time');
  return { token, cert, key, expiresAt };
}

/** Node's own message quotes the arguments, where client secrets are often passed. */
function describeFailure(
  exec: ExecConfig,
  error: ExecFileException,
  stderr: string,
  timeoutMs: number,
): string {
  if (error.code === 'ENOENT')
    return `was not found${exec.installHint ? `. ${exec.installHint.trim()}` : ''}`;
  if (error.code === 'ERR_CHILD_PROCESS_STDIO_MAXBUFFER') return 'printed more than 1 MiB';
  if (typeof error.code === 'string') return `could not be run (${error.code})`;
  const ending = error.killed
    ? `did not finish within ${timeoutMs / 1000} s`
    : `ended with ${error.signal ?? `status ${error.code}`}`;
  const said = maskSecrets(exec, stderr).replace(/\s+/g, ' ').trim().slice(-400);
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
