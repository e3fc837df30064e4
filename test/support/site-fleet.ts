/** A fleet whose members are namespaces of the harness's cluster, and that a test changes with no hub. */
import { Redis } from 'ioredis';
import { memberOf, SimpleFleet } from '../../worker/fleet/members.ts';
import { BacklogReader } from '../../worker/gateway/backlog.ts';
import type { Member } from '../../worker/model/cluster.ts';
import type { Harness } from './harness.ts';
import { sitesIn } from './sites.ts';

/** Each name is a member and its namespace, so it must be new to the file. */
export async function siteFleet(
  harness: Harness,
  names: string[],
  options: object = {},
  install: object = {},
) {
  const sites = await sitesIn(harness, options, { extraNamespaces: names, ...install });
  const { app } = sites;
  const { home } = app.runtime.fleet;
  const member = (name: string, rest: Partial<Member> = {}) =>
    memberOf({ name, client: home.client, namespaces: [name] }, rest);
  const fleetOf = (members: string[], view?: string) =>
    new SimpleFleet(
      home,
      members.map((name) => member(name)),
      view,
    );
  const fleet = fleetOf(names);
  app.runtime.fleet = fleet;
  return {
    ...sites,
    fleet,
    member,
    fleetOf,
    runsIn: (name: string) => sites.runs.filter(({ namespace }) => namespace === name).length,
    async work() {
      const report = new BacklogReader(app.runtime);
      return report.read().finally(() => report.close());
    },
    /** A member's keys in the harness's Redis, without their common start. */
    async keysOf(name: string) {
      const base = `${app.name}:{${member(name).id}}:`;
      return (await inRedis(harness, (redis) => redis.keys(`${base}*`))).map((key) => key.slice(base.length));
    },
  };
}

export function inRedis<T>({ redis: server }: Harness, use: (redis: Redis) => Promise<T>): Promise<T> {
  const redis = new Redis(server.url);
  return use(redis).finally(() => redis.disconnect());
}
