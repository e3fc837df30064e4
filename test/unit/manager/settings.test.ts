import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { rootCertificates } from 'node:tls';
import fc from 'fast-check';
import { afterAll, describe, expect, it } from 'vitest';
import { describeRedis } from '../../../infra/redis/settings.ts';
import { readRedisSettings } from '../../../worker/manager/settings/redis.ts';
import {
  FUNCTIONS,
  type Given,
  LISTENER,
  LOG,
  POOL,
  readSettings,
  WATCHER,
} from '../../../worker/manager/settings/settings.ts';
import type { Environment } from '../../../worker/sdk/parsers.ts';

const read = (env: Environment, given: Given = {}) =>
  readSettings({ ...FUNCTIONS, ...WATCHER, ...POOL, ...LISTENER, ...LOG }, given, env);
const redis = (env: Environment) => readRedisSettings({}, env)!;

function errorOf(action: () => unknown): string {
  try {
    action();
    return '';
  } catch (error) {
    return (error as Error).message;
  }
}

describe('settings', () => {
  it('has defaults, also for empty variables', () => {
    expect(read({ LONGSHORE_CONCURRENCY: '', WATCH_NAMESPACE: '' })).toEqual({
      functions: ['rbac'],
      resyncPeriod: 36_000_000,
      concurrency: 16,
      clusterShare: 0.5,
      shutdownGrace: 20_000,
      logLevel: 'info',
      logFormat: 'auto',
    });
  });

  it('prefers a flag to its variable, even an empty one', () => {
    const env = { LONGSHORE_CONCURRENCY: '2', WATCH_NAMESPACE: 'foo' };
    expect(read(env, { concurrency: '3', namespaces: '' })).toMatchObject({
      concurrency: 3,
      namespaces: undefined,
    });
  });

  it.each([
    ['foo', ['foo']],
    ['default,foo', ['default', 'foo']],
    [' default , foo,', ['default', 'foo']],
    ['foo,default,foo\r\n', ['default', 'foo']],
  ])('reads WATCH_NAMESPACE=%j', (WATCH_NAMESPACE, namespaces) => {
    expect(read({ WATCH_NAMESPACE }).namespaces).toEqual(namespaces);
  });

  it.each([
    ['0', 0],
    ['250ms', 250],
    ['1.5s', 1500],
    ['1h30m', 5_400_000],
  ])('reads the duration %s', (LONGSHORE_SHUTDOWN_GRACE, milliseconds) => {
    expect(read({ LONGSHORE_SHUTDOWN_GRACE }).shutdownGrace).toBe(milliseconds);
  });

  it.each([
    ['0.0.0.0:80', '0.0.0.0', 80],
    ['[::1]:0', '::1', 0],
    [':8080', '', 8080],
  ])('reads the address %s', (LONGSHORE_LISTEN, host, port) => {
    expect(read({ LONGSHORE_LISTEN }).listen).toEqual({ host, port });
  });

  it.each([
    ['WATCH_NAMESPACE', ' , ,', 'names no namespace'],
    ['WATCH_NAMESPACE', ' ', 'names no namespace'],
    ['WATCH_NAMESPACE', 'ok,Not_Ok', 'invalid name "Not_Ok"'],
    ['WATCH_NAMESPACE', 'a'.repeat(64), 'at most 63'],
    ['LONGSHORE_FUNCTIONS', ',', 'names no function'],
    ['LONGSHORE_CONCURRENCY', '0', 'from 1 to 10000'],
    ['LONGSHORE_CONCURRENCY', '1e3', 'whole number'],
    ['LONGSHORE_RESYNC_PERIOD', '10', 'with a unit'],
    ['LONGSHORE_RESYNC_PERIOD', '1h 2d', 'with a unit'],
    ['LONGSHORE_RESYNC_PERIOD', '5ms', 'from 1s'],
    ['LONGSHORE_SHUTDOWN_GRACE', '9999h', 'to 576h'],
    ['LONGSHORE_LISTEN', '8080', 'host:port'],
    ['LONGSHORE_LISTEN', 'localhost:70000', 'host:port'],
    ['LONGSHORE_LOG_LEVEL', 'loud', 'one of debug, info'],
  ])('refuses %s=%j', (variable, value, cause) => {
    const message = errorOf(() => read({ [variable]: value }));
    expect(message).toMatch(new RegExp(`^--[a-z-]+ \\(${variable}\\) `));
    expect(message).toContain(cause);
  });
});

describe('Redis settings', () => {
  const directory = mkdtempSync(join(tmpdir(), 'longshore-settings-'));
  afterAll(() => rmSync(directory, { recursive: true }));
  function file(name: string, text: string): string {
    writeFileSync(join(directory, name), text);
    return join(directory, name);
  }

  it('is absent when no server is named', () => {
    expect(redis({ REDIS_PASSWORD: 'x', REDIS_URL: '' })).toBeUndefined();
  });

  it.each([
    ['redis://cache', { host: 'cache', port: 6379, db: 0, password: undefined, tls: undefined }],
    ['redis://:p%40ss@cache:7000/2\n', { port: 7000, db: 2, username: undefined, password: 'p@ss' }],
    ['redis://app:p@ss@[::1]:7000?db=4', { host: '::1', db: 4, username: 'app', password: 'p@ss' }],
    ['rediss://cache.example', { tls: { servername: 'cache.example' } }],
    ['unix:///run/my%20redis.sock', { path: '/run/my redis.sock' }],
    [
      'unix://app:pw@/run/redis.sock?db=1',
      { path: '/run/redis.sock', username: 'app', password: 'pw', db: 1 },
    ],
  ])('reads %j', (REDIS_URL, options) => {
    expect(redis({ REDIS_URL })).toMatchObject({ prefix: 'longshore', options });
  });

  it('takes from the variables what the URL leaves out', () => {
    const env = {
      REDIS_URL: 'redis://app@cache',
      REDIS_USERNAME: 'other',
      REDIS_PASSWORD: ' p/w ',
      REDIS_DB: '5',
    };
    expect(redis(env).options).toMatchObject({ username: 'app', password: ' p/w ', db: 5 });
  });

  it('reads Sentinels and Cluster nodes', () => {
    const sentinel = redis({
      REDIS_SENTINELS: 'a, [::1]:5000,',
      REDIS_SENTINEL_PASSWORD: 's',
      REDIS_TLS: 'true',
    });
    expect(sentinel.options).toMatchObject({ sentinelPassword: 's', enableTLSForSentinelMode: true });
    expect(describeRedis(sentinel)).toBe('master mymaster of Sentinels a:26379,[::1]:5000');
    expect(describeRedis(redis({ REDIS_CLUSTER_NODES: 'a,b:7001' }))).toBe('cluster a:6379,b:7001');
  });

  it('reads a CA file saved with a byte order mark and CRLF', () => {
    const pem = rootCertificates[0]!.replaceAll('\n', '\r\n');
    const env = { REDIS_URL: 'redis://127.0.0.1', REDIS_CA_FILE: file('ca.pem', `\uFEFF${pem}`) };
    expect(redis(env).options.tls).toEqual({ ca: pem });
  });

  it.each<[Environment, string]>([
    [{ REDIS_URL: 'cache:6379' }, '--redis (REDIS_URL) must start with redis://'],
    [{ REDIS_URL: 'redis://' }, 'has no host'],
    [{ REDIS_URL: 'redis://cache/one' }, 'database that is not a number'],
    [{ REDIS_URL: 'redis://cache?tls=true' }, 'no query but ?db='],
    [{ REDIS_URL: 'redis://:100%@cache' }, 'broken percent escape'],
    [{ REDIS_URL: 'unix://redis.sock' }, 'absolute path'],
    [{ REDIS_URL: 'redis://a', REDIS_SENTINELS: 'b' }, '(REDIS_SENTINELS) exclude each other'],
    [{ REDIS_URL: 'rediss://a', REDIS_TLS: 'false' }, '(REDIS_TLS) is false'],
    [{ REDIS_CLUSTER_NODES: 'a,redis://:pw@b' }, '(REDIS_CLUSTER_NODES) entry 2 is not host:port'],
    [{ REDIS_CLUSTER_NODES: 'a', REDIS_DB: '1' }, '(REDIS_DB) must be 0'],
    [{ REDIS_URL: 'redis://a', LONGSHORE_REDIS_PREFIX: '{x}' }, '(LONGSHORE_REDIS_PREFIX) must be'],
    [{ REDIS_URL: 'redis://a', REDIS_CA_FILE: join(directory, 'none') }, '(REDIS_CA_FILE) cannot be read'],
    [{ REDIS_URL: 'redis://a', REDIS_CA_FILE: file('text', 'hello') }, 'holds no PEM certificate'],
    [
      { REDIS_URL: 'redis://a', REDIS_CERT_FILE: file('cert', rootCertificates[0]!) },
      'must be given together',
    ],
  ])('refuses bad input %#', (env, cause) => {
    expect(errorOf(() => redis(env))).toContain(cause);
  });

  it('gives back any percent-encoded password, and repeats none in an error', () => {
    const property = fc.property(fc.string({ unit: 'grapheme' }), fc.string(), (any, ascii) => {
      const password = `${any}hunter2`;
      const settings = redis({ REDIS_URL: `redis://:${encodeURIComponent(password)}@cache` });
      expect(settings.options.password).toBe(password);
      expect(describeRedis(settings)).toBe('cache:6379');
      for (const variable of ['REDIS_URL', 'REDIS_SENTINELS', 'REDIS_DB']) {
        expect(errorOf(() => redis({ [variable]: `redis://:hunter2${ascii}hunter2@cache` }))).not.toContain(
          'hunter2',
        );
      }
    });
    fc.assert(property, { seed: 1 });
  });
});
