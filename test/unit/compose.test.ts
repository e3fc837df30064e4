import { readFileSync } from 'node:fs';
import { describe, expect, it } from 'vitest';
import { parse } from 'yaml';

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
