import { execFile } from 'node:child_process';
import { existsSync, mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, relative } from 'node:path';
import { promisify } from 'node:util';
import { afterAll, beforeAll, describe, expect, it } from 'vitest';
import { findPrograms } from '../../../../infra/sandbox/programs.ts';
import { composeModel, imageOf, instructionsOf, ROOT } from '../../../support/compose-file.ts';

const WITH_FUNCTIONS = ['setup', 'watcher', 'worker', 'gateway'];
const read = (path: string) => readFileSync(join(ROOT, path), 'utf8');

describe('docker-compose.yml', () => {
  const directory = mkdtempSync(join(tmpdir(), 'compose-test-'));
  let services: Record<string, any>;

  beforeAll(async () => void ({ services } = await composeModel(directory)));
  afterAll(() => rmSync(directory, { recursive: true }));

  it('publishes the API server and the console, on loopback only', () => {
    const ports = Object.values(services).flatMap((service) => service.ports ?? []);
    expect(ports.map(({ host_ip, published }) => `${host_ip}:${published}`)).toEqual([
      '127.0.0.1:6443',
      '127.0.0.1:8080',
    ]);
  });

  it('names no container, so that services can scale', () => {
    expect(Object.values(services).filter((service) => service.container_name)).toEqual([]);
  });

  it('runs nothing as root or with capabilities', () => {
    for (const { user, build, cap_drop } of Object.values(services)) {
      expect(user ?? imageOf(build.target).user).toMatch(/^(redis|1000:1000)$/);
      expect(cap_drop).toEqual(['ALL']);
    }
  });

  it('gives an init to a service that replaces the entrypoint, and so tini', () => {
    const replacing = Object.values(services).filter((service) => service.entrypoint);
    expect(replacing.map(({ init }) => init)).toEqual([true]);
  });

  it('waits for health where there is a check, and for success otherwise', () => {
    const waits = Object.values(services).flatMap((service) => Object.entries<any>(service.depends_on ?? {}));
    expect(waits).not.toEqual([]);
    for (const [name, { condition }] of waits) {
      expect(condition).toBe(
        services[name].healthcheck ? 'service_healthy' : 'service_completed_successfully',
      );
    }
    expect(Object.values(services).filter((service) => service.restart && !service.healthcheck)).toEqual([]);
  });

  it("keeps the administrator's credentials from the roles", () => {
    const mountsState = (name: string) =>
      services[name].volumes.some(({ source }: any) => source === 'state');
    expect(Object.keys(services).filter(mountsState)).toEqual(['control-plane', 'setup']);
  });

  it('mounts the example project unless told otherwise, read-only', () => {
    for (const name of WITH_FUNCTIONS) {
      const mount = services[name].volumes.find(({ type }: any) => type === 'bind');
      expect(mount).toMatchObject({ target: services[name].working_dir, read_only: true });
      expect(existsSync(join(ROOT, relative(directory, mount.source), 'controller.ts'))).toBe(true);
    }
  });

  it("runs Pulumi in the workers, since no node could run a Stack's pod", () => {
    for (const name of WITH_FUNCTIONS)
      expect(services[name].environment.LONGSHORE_STACK_RUNNER).toBe('local');
  });

  it('passes .env to the functions, but lets it point no service at another cluster or Redis', async () => {
    const dotenv = 'GREETING=hello\nWORKER_TARGET=tools\nKUBECONFIG=/other\nREDIS_URL=redis://other\n';
    const changed = (await composeModel(directory, dotenv)).services;
    for (const name of WITH_FUNCTIONS) {
      expect(changed[name].environment).toMatchObject({ ...services[name].environment, GREETING: 'hello' });
    }
    expect(WITH_FUNCTIONS.filter((name) => changed[name].build.target === 'tools')).toEqual(['worker']);
  });
});

describe('the Dockerfile', () => {
  const dockerfile = read('infra/deploy/Dockerfile');

  it('builds `longshore` by default', () => {
    expect(dockerfile.match(/^FROM .*/gm)!.at(-1)).toMatch(/ AS longshore$/);
  });

  it.each(['longshore', 'tools'])('gives %s the user and the entrypoint that the chart assumes', (target) => {
    const { user, entrypoint, workdir } = imageOf(target);
    expect([user, entrypoint.at(-1), workdir]).toEqual(['1000:1000', 'longshore', '/app']);
  });

  it.each(['longshore', 'tools', 'control-plane'])(
    'starts %s through tini, which reaps orphans',
    (target) => {
      expect(imageOf(target).entrypoint.slice(0, 3)).toEqual(['tini', '-s', '--']);
      expect(instructionsOf(target).join('\n')).toMatch(/^RUN,.*apt-get install [^&]* tini /m);
    },
  );

  it('copies only files that exist and that .dockerignore lets through', () => {
    const allowed = read('.dockerignore').match(/(?<=^!).*/gm)!;
    const sources = instructionsOf('longshore')
      .filter(([name, rest]) => name === 'COPY' && rest.startsWith('--from=build '))
      .flatMap(([, rest]) => rest.match(/(?<=\/app\/)\S+/g)!)
      .filter((path) => path !== 'dist');
    expect(sources).not.toEqual([]);
    for (const path of sources) expect(allowed).toContain(path.split('/')[0]);
    expect([...sources, ...allowed].filter((path) => !existsSync(join(ROOT, path)))).toEqual([]);
  });
});

describe('the GitHub workflow', () => {
  it('passes actionlint', async () => {
    const { actionlint } = await findPrograms(['actionlint']);
    // It would use these two where they happen to be installed.
    const args = ['-shellcheck=', '-pyflakes=', '.github/workflows/ci.yml'];
    const { stdout } = await promisify(execFile)(actionlint, args, { cwd: ROOT }).catch((error) => ({
      stdout: `${error.message}\n${error.stdout}`,
    }));
    expect(stdout).toBe('');
  });
});
