import { Redis } from 'ioredis';
import type { TestContext } from 'vitest';
import { createClient } from '../../infra/kube/client.ts';
import { findClusterConfig } from '../../infra/kube/connect.ts';
import { memberOf, SimpleFleet } from '../../worker/fleet/members.ts';
import type { Member } from '../../worker/model/cluster.ts';
import { sharedData } from '../../worker/store/store.ts';
import type { Harness } from './harness.ts';
import { dataIn } from './own-redis.ts';
import { sitesIn } from './sites.ts';
import { startTcpProxy } from './tcp-proxy.ts';

let counter = 0;

/**
 * The Sites of `sitesIn` in a fleet of two, `east` and `west`, which ends with the test. Each member is a namespace
 * of the harness's API server, behind a proxy of its own. The helpers of `sitesIn` address `east`.
 */
export async function twoMembers(
  harness: Harness,
  context: TestContext,
  options: any = {},
  others: any[] = [],
) {
  const extra = `west-${++counter}`;
  const sites = await sitesIn(harness, options, { extraNamespaces: [extra], others });
  const { app } = sites;
  const config = await findClusterConfig({ kubeconfig: app.kubeconfig });
  const redis = new Redis(harness.redis.url);
  const fleet = new SimpleFleet(app.runtime.fleet.home, []);
  app.runtime.fleet = fleet;

  async function join(name: string, namespace: string) {
    const proxy = await startTcpProxy(Number(new URL(harness.plane.server).port));
    const client = await createClient({ ...config, server: `https://127.0.0.1:${proxy.port}` });
    const member = memberOf({ name, client, namespaces: [namespace] });
    const data = dataIn(redis, app.name, member.id);
    fleet.put(member);
    return {
      member,
      namespace,
      proxy,
      data,
      change: (changes: Partial<Member>) => fleet.put({ ...(fleet.member(member.id) ?? member), ...changes }),
      put: (site: string, text = '') => sites.put(site, text, namespace),
      text: (site: string) => sites.text(site, namespace),
      history: (site: string) => data.history.ofKey('site', `${namespace}/${site}`),
      failing: async () => (await data.lanes.failing('site', { limit: 100 })).items,
    };
  }
  const [east, west] = [await join('east', sites.namespace), await join('west', extra)];
  context.onTestFinished(async () => {
    await app.stop();
    for (const { member, proxy } of [east, west]) await Promise.all([member.client.close(), proxy.stop()]);
    redis.disconnect();
  });
  return {
    ...sites,
    east,
    west,
    fleet,
    config,
    redis,
    workers: () => sharedData(redis, app.name).workers.read(),
    /** Loses this installation's data, and leaves that of the tests beside it. */
    loseRedis: () =>
      redis.eval(
        `for _, key in ipairs(redis.call('KEYS', ARGV[1])) do redis.call('DEL', key) end`,
        0,
        `${app.name}:*`,
      ),
  };
}
