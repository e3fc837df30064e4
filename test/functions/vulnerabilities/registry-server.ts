import assert from 'node:assert/strict';
import { once } from 'node:events';
import { mkdir, writeFile } from 'node:fs/promises';
import { createServer, type IncomingMessage, request, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { freePort, retryLostPort, serverEnv, startServer } from '../../../infra/sandbox/process.ts';
import { findDebianProgram } from '../../support/debian-programs.ts';
import { type Artifact, sha256 } from './images.ts';

export const LOGIN = { username: 'puller', password: 'pull-me-9f3c71' };
export const ENCODED_LOGIN = btoa(`${LOGIN.username}:${LOGIN.password}`);
/** The password, in bcrypt at its lowest cost. */
const HTPASSWD = 'puller:$2y$04$abcdefghijklmnopqrstuuxEJy9CO3/bKfZacPdRMxXw2hmyGMzzi\n';

export type Registry = Awaited<ReturnType<typeof startRegistry>>;

/** Debian's docker-registry on loopback, in plain HTTP, for `LOGIN` alone. */
export async function startRegistry(directory: string) {
  const { program, env } = await findDebianProgram('docker-registry');
  await mkdir(directory, { recursive: true });
  await writeFile(join(directory, 'htpasswd'), HTPASSWD);
  const { host, server } = await retryLostPort(async () => {
    const host = `127.0.0.1:${await freePort()}`;
    const config = {
      version: '0.1',
      log: { level: 'error', accesslog: { disabled: true } },
      storage: { inmemory: {} },
      auth: { htpasswd: { realm: 'test', path: join(directory, 'htpasswd') } },
      http: { addr: host, relativeurls: true },
    };
    await writeFile(join(directory, 'config.yml'), JSON.stringify(config));
    const command = {
      program,
      args: ['serve', join(directory, 'config.yml')],
      logFile: join(directory, 'log'),
      env: { ...serverEnv(), ...env },
    };
    const answers = () =>
      fetch(`http://${host}/v2/`, { method: 'HEAD' }).then(
        ({ status }) => status === 401,
        () => false,
      );
    return { host, server: await startServer(command, answers, {}) };
  });

  async function send(method: string, path: string, body?: Buffer, type = 'application/octet-stream') {
    const headers = { authorization: `Basic ${ENCODED_LOGIN}`, 'content-type': type };
    const response = await fetch(new URL(path, `http://${host}`), { method, headers, body });
    assert.ok(response.ok, `${method} ${path}: ${response.status} ${await response.text()}`);
    return response;
  }

  /** Resolves to the image's name. */
  async function push(repository: string, artifact: Artifact, tag = '1'): Promise<string> {
    for (const child of artifact.children) await push(repository, child, child.digest);
    for (const blob of artifact.blobs) {
      const upload = (await send('POST', `/v2/${repository}/blobs/uploads/`)).headers.get('location');
      await send('PUT', `${upload}&digest=${sha256(blob)}`, blob);
    }
    await send('PUT', `/v2/${repository}/manifests/${tag}`, artifact.manifest, artifact.mediaType);
    return `${host}/${repository}:${tag}`;
  }

  return { host, push, stop: () => server.kill() };
}

/** Answers a request and returns true, or returns false to have the registry answer it. */
export type Intercept = (asked: IncomingMessage, answer: ServerResponse) => unknown;

export type Front = Awaited<ReturnType<typeof startFront>>;

/** Another registry with the same content, which records its requests. It needs no login, unless `intercept` asks. */
export async function startFront(registry: Registry, intercept: Intercept = () => false) {
  const requests: { line: string; authorization: string | undefined }[] = [];
  const server = createServer(async (asked, answer) => {
    const { method, url, headers } = asked;
    requests.push({ line: `${method} ${url}`, authorization: headers.authorization });
    if (await intercept(asked, answer)) return;
    const options = {
      method,
      headers: { accept: headers.accept ?? '*/*', authorization: `Basic ${ENCODED_LOGIN}` },
    };
    request(`http://${registry.host}${url}`, options, (got) =>
      got.pipe(answer.writeHead(got.statusCode!, got.headers)),
    )
      .on('error', () => answer.destroy())
      .end();
  }).listen(0, '127.0.0.1');
  await once(server, 'listening');
  return {
    host: `127.0.0.1:${(server.address() as AddressInfo).port}`,
    requests,
    stop: () => server.close().closeAllConnections(),
  };
}
