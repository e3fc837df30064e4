import { spawn, spawnSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { sourceOf } from '../../../../functions/stack/sources/index.ts';
import { gitBackend, loginOf, serve, sshKey, startSshd } from './servers.ts';
import { GIT_ENV } from '../../../support/git.ts';
import { listen } from '../../../support/kube-harness.ts';
import { selfSigned } from '../../../support/self-signed.ts';
import { fetchRevision, literal, problemOf, projectFileIn, type Rig, secretRef, stackOf } from './rig.ts';

const TOKEN = 'tok-5f2a9c';
const PASSWORD = `p@ss: w"ord' $HOME %s\\n é`;
const PASSPHRASE = `open "sesame" $1`;

export function gitAuthCases(rig: Rig) {
  let [repository, https, sshd, keys, trust]: any[] = [];
  const overHttps = (auth: object) => ({
    projectRepo: `${https.url}/${repository.name}`,
    branch: 'main',
    ...auth,
  });
  const overSsh = (auth: object) => ({ projectRepo: sshd.url + repository.path, branch: 'main', ...auth });
  const sshAuth = (sshPrivateKey: object, password?: object) => ({
    gitAuth: { sshAuth: { sshPrivateKey, password } },
  });

  beforeAll(async () => {
    repository = rig.repository();
    const tls = selfSigned('git');
    trust = { gitEnv: { GIT_SSL_CAINFO: join(rig.directory, 'ca.pem') } };
    writeFileSync(trust.gitEnv.GIT_SSL_CAINFO, tls.cert);
    https = await serve(gitBackend(rig.directory, { logins: [`git:${TOKEN}`, `ada:${PASSWORD}`] }), tls);
    const key = (name: string, passphrase?: string) => sshKey(join(rig.directory, name), passphrase);
    keys = { plain: key('plain'), locked: key('locked', PASSPHRASE), stranger: key('stranger') };
    sshd = await startSshd(join(rig.directory, 'sshd'), [keys.plain.publicKey, keys.locked.publicKey]);
    await rig.secret('token', { accessToken: `${TOKEN}\n` });
    await rig.secret('login', { username: 'ada', password: `${PASSWORD}\r\n` });
    await rig.secret('ssh', {
      sshPrivateKey: keys.locked.privateKey,
      password: `${PASSPHRASE}\n`,
      windows: `\uFEFF${keys.plain.privateKey.trim().replaceAll('\n', '\r\n')}`,
      stranger: keys.stranger.privateKey,
      public: keys.plain.publicKey,
      known_hosts: `# ours\r\n${sshd.knownHosts.trim()}`,
    });
  });
  afterAll(async () => {
    https?.close();
    await sshd?.stop();
  });

  /** Fetches, and checks that no argument of a program, and no file that is left, has a credential. */
  function fetchWatched(spec: object) {
    const secrets = [TOKEN, PASSWORD, encodeURIComponent(PASSWORD), PASSPHRASE, 'PRIVATE KEY'];
    const settings = { ...rig.settings, ...trust };
    return rig.run(async (real) => {
      const [commands, directories] = [[] as string[], [] as string[]];
      const ctx = {
        get: real.get,
        signal: real.signal,
        exec: (program, args, options) => (commands.push(...args), real.exec(program, args, options)),
        tempDir: async () => directories[directories.push(await real.tempDir()) - 1]!,
      };
      const revision = await sourceOf(stackOf(spec)).resolve(ctx, settings);
      await fetchRevision(revision, ctx, settings);
      expect(revision.id).toBe(repository.first);
      const holding = (texts: string[]) =>
        spawnSync('grep', [
          '-rlF',
          ...texts.flatMap((text) => ['-e', text]),
          ...directories,
        ]).stdout.toString();
      expect(holding(['name: site'])).toContain('Pulumi.yaml');
      expect(holding(secrets)).toBe('');
      for (const secret of secrets) expect(commands.join(' ')).not.toContain(secret);
    });
  }

  test.each([
    { gitAuth: { accessToken: secretRef('token', 'accessToken') } },
    { gitAuth: { basicAuth: { userName: literal('ada'), password: secretRef('login', 'password') } } },
    { gitAuthSecret: 'token' },
    { gitAuthSecret: 'login' },
  ])('logs in over HTTPS with %j', (auth) => fetchWatched(overHttps(auth)));

  test('takes a login out of the URL', () =>
    fetchWatched(
      overHttps({
        projectRepo: `https://ada:${encodeURIComponent(PASSWORD)}@${https.host}/${repository.name}`,
      }),
    ));

  test('names what is wrong with a login or a certificate', async () => {
    const failure = (auth: object, changes = trust) => problemOf(rig.revision(overHttps(auth), changes));
    expect(await failure({})).toContain('it needs spec.gitAuth');
    const wrong = await failure({ gitAuth: { accessToken: literal('wrong-token') } });
    expect(wrong).toContain('Authentication failed');
    expect(await failure({ gitAuthSecret: 'token' }, {})).toMatch(/certificate/i);
    const lines = rig.revision(overHttps({ gitAuth: { accessToken: literal('a\nb') } }));
    expect(await problemOf(lines, 'SpecInvalid', true)).toContain('must be one line');
    const unfit = rig.revision(overHttps({ gitAuthSecret: 'ssh' }));
    expect(await problemOf(unfit, 'SpecInvalid', true)).toContain('has no key accessToken or username');
  });

  test('follows a redirect, but takes the token to no other origin and shows it in no message', async () => {
    const logins: string[] = [];
    const backend = gitBackend(rig.directory, { logins: [`git:${TOKEN}`] });
    const elsewhere = await serve((request, response) => {
      logins.push(loginOf(request.headers.authorization));
      backend(request, response);
    });
    const origin = await serve((request, response) => {
      const [, place, rest] = /^\/(\w+)(.*)/.exec(request.url!)!;
      const moved = { renamed: '', moved: elsewhere.url }[place!];
      const login = loginOf(request.headers.authorization);
      if (moved !== undefined)
        response.writeHead(301, { location: `${moved}/${repository.name}${rest}` }).end();
      else if (place !== 'echo' || !login) backend(request, response);
      else response.writeHead(403, { 'content-type': 'text/plain' }).end(`Not for ${login}`);
    });
    onTestFinished(() => [elsewhere, origin].forEach(({ close }) => close()));
    const at = (place: string) =>
      rig.revision({ projectRepo: `${origin.url}/${place}`, branch: 'main', gitAuthSecret: 'token' });

    expect((await at('renamed')).id).toBe(repository.first);
    expect(await problemOf(at('moved'))).toContain('redirects to another host');
    expect(new Set(logins)).toEqual(new Set(['']));
    expect(await problemOf(at('echo'))).toContain('Not for git:[secret]');
  });

  test.each([
    sshAuth(secretRef('ssh', 'sshPrivateKey'), secretRef('ssh', 'password')),
    sshAuth(secretRef('ssh', 'windows')),
  ])('logs in over SSH with %j', (auth) => fetchWatched(overSsh(auth)));

  test('reads an SSH key from gitAuthSecret', async () => {
    expect((await rig.revision(overSsh({ gitAuthSecret: 'ssh' }))).id).toBe(repository.first);
  });

  test("trusts only a listed host key, which may be in the operator's file", async () => {
    const spec = overSsh(sshAuth(literal(keys.plain.privateKey)));
    const knownHosts = join(rig.directory, 'known_hosts');
    expect(await problemOf(rig.revision(spec))).toContain("the host's key is not listed");
    writeFileSync(knownHosts, `${sshd.host} ${keys.stranger.publicKey}`);
    expect(await problemOf(rig.revision(spec, { knownHosts }))).toContain('is not the one listed');
    writeFileSync(knownHosts, sshd.knownHosts);
    expect((await rig.revision(spec, { knownHosts })).id).toBe(repository.first);
  });

  test.each([
    ['sshPrivateKey', "the SSH key's password is missing or wrong"],
    ['stranger', 'the host does not accept the SSH key'],
    ['public', 'is not a private key'],
  ])('tells why the key %s does not get in', async (key, message) => {
    expect(await problemOf(rig.revision(overSsh(sshAuth(secretRef('ssh', key)))))).toContain(message);
  });

  /** A tenant's git also gets the worker's NO_PROXY, which must not take it past the guard. */
  function fetchAsTenant(spec: object, tenantGitHosts: string[]) {
    const gitEnv = { ...trust.gitEnv, NO_PROXY: '*', no_proxy: '*' };
    const settings = { ...rig.settings, gitEnv, tenantGitHosts };
    const closedNetworks = { title: 'none', find: async () => ({ bits: undefined, isComplete: true }) };
    return rig.run(async (real) => {
      const ctx = { ...real, closedNetworks };
      const revision = await sourceOf(stackOf(spec)).resolve(ctx, settings);
      return projectFileIn((await fetchRevision(revision, ctx, settings)).projectDir);
    });
  }

  test("a tenant's git reaches only a listed address, by any protocol", async () => {
    // Git closes its side once it has asked for a pack.
    const daemon = createServer({ allowHalfOpen: true }, (socket) => {
      const args = ['daemon', '--inetd', '--export-all', `--base-path=${rig.directory}`];
      const child = spawn('git', args, { env: GIT_ENV, stdio: ['pipe', 'pipe', 'ignore'] });
      socket.on('error', () => {}).pipe(child.stdin.on('error', () => {}));
      child.stdout.pipe(socket);
    });
    for (const spec of [
      overHttps({ gitAuthSecret: 'token' }),
      overSsh({ gitAuthSecret: 'ssh' }),
      { projectRepo: `git://127.0.0.1:${await listen(daemon)}/${repository.name}`, branch: 'main' },
    ]) {
      const { host, port } = new URL(spec.projectRepo);
      expect(await fetchAsTenant(spec, [host])).toBe('name: site\n');
      expect(await problemOf(fetchAsTenant(spec, ['*']))).toContain(
        `port ${port} is not allowed by LONGSHORE_STACK_TENANT_GIT_HOSTS`,
      );
    }
  });

  test("a tenant's git follows a redirect only to a listed address", async () => {
    let requests = 0;
    const backend = gitBackend(rig.directory);
    const target = await serve((request, response) => (requests++, backend(request, response)));
    const origin = await serve(({ url }, response) =>
      response.writeHead(301, { location: target.url.replace('127.0.0.1', 'localhost') + url }).end(),
    );
    onTestFinished(() => [target, origin].forEach(({ close }) => close()));
    const spec = { projectRepo: `${origin.url}/${repository.name}`, branch: 'main' };
    expect(await problemOf(fetchAsTenant(spec, ['*', origin.host]))).toContain('resolves to no address');
    expect(requests).toBe(0);
    expect(await fetchAsTenant(spec, [origin.host, target.host])).toBe('name: site\n');
  });
}
