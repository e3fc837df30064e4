import { readFileSync } from 'node:fs';
import { describe, expect, it } from 'vitest';
import { parse } from 'yaml';
import { REDIS } from '../../worker/cli/redis-settings.ts';
import { readSettings } from '../../worker/cli/setting.ts';
import { CLUSTER, FUNCTIONS, LISTENER } from '../../worker/cli/settings.ts';

const read = (path: string) => readFileSync(new URL(`../../${path}`, import.meta.url), 'utf8');
const compose = parse(read('docker-compose.yml'), { merge: true });
const services: any[] = Object.values(compose.services);

describe('docker-compose.yml', () => {
  it('publishes ports on loopback only', () => {
    const ports = services.flatMap((service) => service.ports ?? []);
    expect(ports).not.toEqual([]);
    for (const port of ports) expect(port).toMatch(/^127\.0\.0\.1:/);
  });

  it('gives Redis persistence, no eviction and the password that the roles use', () => {
    const config = compose.configs.redis.content;
    expect(config).toContain('appendonly yes');
    expect(config).toContain('maxmemory-policy noeviction');
    const [, password] = config.match(/requirepass "(.+)"/);
    for (const role of [compose.services.watcher, compose.services.worker]) {
      expect(role.environment.REDIS_URL).toBe(`redis://:${password}@redis:6379`);
    }
  });

  it('gives the roles only variables that they read, and checks the port that they listen on', () => {
    const table = { ...FUNCTIONS, ...CLUSTER, ...LISTENER, ...REDIS };
    const known = Object.values(table).map(({ variable }) => variable);
    for (const { environment, healthcheck } of [compose.services.watcher, compose.services.worker]) {
      const env = JSON.parse(JSON.stringify(environment).replace(/\$\{\w+:-(.*?)\}/g, '$1'));
      expect(known).toEqual(expect.arrayContaining(Object.keys(env)));
      expect(healthcheck.test.join(' ')).toContain(`127.0.0.1:${readSettings(table, {}, env).listen?.port}/`);
    }
  });

  it('lets workers scale', () => {
    expect(compose.services.worker).not.toHaveProperty('ports');
    expect(compose.services.worker).not.toHaveProperty('container_name');
  });

  it('checks the health of every service that keeps running', () => {
    expect(services.filter((service) => service.restart && !service.healthcheck)).toEqual([]);
  });

  it('builds only stages that exist and drop root', () => {
    const builds = services.flatMap((service) => service.build ?? []);
    expect(builds).not.toEqual([]);
    for (const { dockerfile, target } of builds) {
      const stages = read(dockerfile).split(/^FROM /m);
      expect(stages.find((stage) => stage.includes(` AS ${target}\n`))).toMatch(/^USER [1-9]/m);
    }
  });
});
