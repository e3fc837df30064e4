/** Real Redis set-ups on loopback. Each gives `env`, the variables that point Longshore at it. */
import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { Redis } from 'ioredis';
import { createScratchDirectory } from '../../infra/os/scratch-directory.ts';
import { freePort, retryLostPort, startServer, type Subprocess } from '../../infra/sandbox/process.ts';
import { findPrograms } from '../../infra/sandbox/programs.ts';
import type { Env } from './cli-process.ts';
import { createPki } from './pki.ts';
import { until } from './until.ts';

/** What docs/reference/redis-layout.md gives as enough, widened to the harness's prefixes. */
export const RESTRICTED_ACL = '~longshore* +@all -@admin -@dangerous -client';
/** What it recommends besides, so that the processes have inboxes. */
export const CHANNELS_ACL = '&longshore*';

const HOST = '127.0.0.1';

export interface RedisNode {
  port: number;
  /** Sends one command as the default user. */
  call(command: string, ...args: (string | number)[]): Promise<any>;
  /** SIGKILL by default. SIGSTOP makes it silent. */
  kill(signal?: NodeJS.Signals): Promise<void>;
  /** Starts it again without data, in the role that it was last given. */
  restart(): Promise<void>;
}

export interface Topology {
  env: Env;
  stop(): Promise<void>;
}

export interface ReplicatedTopology extends Topology {
  /** The live master that holds a key. */
  masterOf(key: string): Promise<RedisNode>;
  /**
   * Kills the master of `key`, and resolves once its replica has taken over. What is written during `lose` never
   * reaches that replica; keep it under ten seconds. The old master returns as a replica.
   */
  failOver(key: string, lose?: () => Promise<void>): Promise<void>;
}

export interface TopologyOptions {
  server?: 'redis-server' | 'valkey-server';
  /**
   * As a managed service has it: the nodes announce addresses, their certificate names only `localhost`, and the client
   * is given the intermediate CA without its root.
   */
  tls?: boolean;
}

/** The servers of one set-up, which share a directory and a password. */
async function createFleet({ server: name = 'redis-server', tls = false }: TopologyOptions = {}) {
  const program = (await findPrograms([name]))[name];
  const scratch = await createScratchDirectory(join(tmpdir(), 'longshore-topology-'));
  const password = randomBytes(12).toString('hex');
  const processes: Subprocess[] = [];
  const common = [`bind ${HOST}`, `dir "${scratch.path}"`, `requirepass ${password}`];
  const pki = tls ? await createPki('redis', ['localhost']) : undefined;
  const env: Env = { REDIS_PASSWORD: password };
  if (pki) {
    const saved = async (file: string, pem: string) => {
      await writeFile(join(scratch.path, file), pem);
      return join(scratch.path, file);
    };
    env.REDIS_CA_FILE = await saved('intermediate.crt', pki.intermediate);
    common.push(
      `tls-cert-file "${await saved('tls.crt', pki.server.cert)}"`,
      `tls-key-file "${await saved('tls.key', pki.server.key)}"`,
      `tls-ca-cert-file "${await saved('root.crt', pki.root)}"`,
      'port 0',
      'tls-auth-clients no',
      'tls-replication yes',
      'tls-cluster yes',
    );
  }
  const data = [
    'save ""',
    `masterauth ${password}`,
    'repl-diskless-sync-delay 0',
    'repl-diskless-load swapdb',
  ];

  function start(
    config: (port: number) => Promise<string[]> | string[],
    isSentinel = false,
  ): Promise<RedisNode> {
    return retryLostPort(async () => {
      const port = await freePort();
      const file = join(scratch.path, `${port}.conf`);
      const lines = [
        `${tls ? 'tls-port' : 'port'} ${port}`,
        ...common,
        ...(isSentinel ? [] : data),
        ...(await config(port)),
      ];
      await writeFile(file, `${lines.join('\n')}\n`, { mode: 0o600 });
      const launch = async () => {
        const args = isSentinel ? [file, '--sentinel'] : [file];
        const command = { program, args, logFile: join(scratch.path, `${port}.log`) };
        processes.push(await startServer(command, (log) => /ready to accept|\+monitor/i.test(log), {}));
        return processes.at(-1)!;
      };
      let server = await launch();
      return {
        port,
        async call(command, ...args) {
          // A Sentinel closes every client's connection when it changes a node's role.
          const retryStrategy = (attempt: number) => (attempt < 3 ? 20 : null);
          const options = { host: HOST, port, password, retryStrategy, commandTimeout: 5000 };
          const trust = pki && { ca: pki.root, servername: 'localhost' };
          const client = new Redis({ ...options, tls: trust, enableReadyCheck: false, protocol: 2 }).on(
            'error',
            () => {},
          );
          return client.call(command, ...args).finally(() => client.disconnect());
        },
        kill: (signal) => server.kill(signal),
        async restart() {
          await server.kill();
          server = await retryLostPort(launch);
        },
      };
    });
  }

  async function failOver(master: RedisNode, replica: RedisNode, lose?: () => Promise<void>): Promise<void> {
    if (lose) {
      await replica.call('CONFIG', 'SET', 'masterauth', 'cut-off');
      await replica.call('CLIENT', 'KILL', 'TYPE', 'master');
      await lose();
    }
    await master.kill();
    await replica.call('CONFIG', 'SET', 'masterauth', password);
    await untilAnswer(replica, 'ROLE', /^master/);
  }

  async function stop(): Promise<void> {
    await Promise.all(processes.map((server) => server.kill()));
    await scratch.remove();
  }

  const seeds = (nodes: RedisNode[]) =>
    nodes.map(({ port }) => `${tls ? 'localhost' : HOST}:${port}`).join(',');

  return { directory: scratch.path, password, env, seeds, start, failOver, stop };
}

const untilAnswer = (node: RedisNode, command: string, pattern: RegExp) =>
  until(async () => assert.match(String(await node.call(...(command.split(' ') as [string]))), pattern));
const inSync = (replica: RedisNode) => untilAnswer(replica, 'INFO replication', /master_link_status:up/);

/** A master, a replica and three Sentinels. */
export async function startSentinel(options?: TopologyOptions): Promise<ReplicatedTopology> {
  const fleet = await createFleet(options);
  let master = await fleet.start(() => []);
  let replica = await fleet.start(() => [`replicaof ${HOST} ${master.port}`]);
  await inSync(replica);
  const config = () => [
    `sentinel monitor mymaster ${HOST} ${master.port} 2`,
    `sentinel auth-pass mymaster ${fleet.password}`,
    // A replica that was cut off for over ten times this is not promoted.
    'sentinel down-after-milliseconds mymaster 1500',
    'sentinel failover-timeout mymaster 2000',
  ];
  const sentinels = await Promise.all([1, 2, 3].map(() => fleet.start(config, true)));

  async function everySentinelAgrees(): Promise<void> {
    for (const sentinel of sentinels) {
      await untilAnswer(
        sentinel,
        'INFO sentinel',
        new RegExp(`=ok,\\S+:${master.port},slaves=1,sentinels=3`),
      );
    }
  }
  await everySentinelAgrees();

  return {
    env: {
      ...fleet.env,
      REDIS_SENTINELS: fleet.seeds(sentinels),
      REDIS_SENTINEL_PASSWORD: fleet.password,
    },
    masterOf: async () => master,
    async failOver(_key, lose) {
      await fleet.failOver(master, replica, lose);
      [master, replica] = [replica, master];
      await everySentinelAgrees();
      await replica.restart();
      // The Sentinels would do the same, but only after eight seconds.
      await replica.call('REPLICAOF', HOST, master.port);
      await inSync(replica);
    },
    stop: fleet.stop,
  };
}

/** Three masters with a replica each. */
export async function startCluster(
  options?: TopologyOptions,
): Promise<ReplicatedTopology & { masters(): RedisNode[] }> {
  const fleet = await createFleet(options);
  const busPorts = new Map<number, number>();
  const config = async (port: number) => [
    'cluster-enabled yes',
    `cluster-port ${busPorts.set(port, await freePort()).get(port)}`,
    `cluster-config-file ${port}.nodes`,
    'cluster-node-timeout 1500',
    'cluster-replica-validity-factor 0',
    // A replica is listed in CLUSTER SLOTS only once something has been replicated.
    'repl-ping-replica-period 1',
  ];
  const shards = await Promise.all(
    [0, 5461, 10_922].map(async (first, index, firsts) => ({
      first,
      last: (firsts[index + 1] ?? 16_384) - 1,
      master: await fleet.start(config),
      replica: await fleet.start(config),
    })),
  );
  const nodes = shards.flatMap(({ master, replica }) => [master, replica]);

  for (const [index, { master, first, last }] of shards.entries()) {
    await master.call('CLUSTER', 'ADDSLOTSRANGE', first, last);
    await master.call('CLUSTER', 'SET-CONFIG-EPOCH', index + 1);
  }
  for (const [index, node] of nodes.entries()) {
    for (const { port } of nodes.slice(0, index))
      await node.call('CLUSTER', 'MEET', HOST, port, busPorts.get(port)!);
  }
  for (const { master, replica } of shards) {
    await until(async () => replica.call('CLUSTER', 'REPLICATE', await master.call('CLUSTER', 'MYID')));
  }

  async function everyNodeAgrees(): Promise<void> {
    for (const { replica } of shards) await inSync(replica);
    for (const node of nodes) {
      await untilAnswer(node, 'CLUSTER INFO', /cluster_state:ok/);
      await untilAnswer(node, 'CLUSTER NODES', /(slave [^]*){3}/);
    }
  }
  await everyNodeAgrees();

  async function shardOf(key: string) {
    const slot = await Promise.any(nodes.map((node) => node.call('CLUSTER', 'KEYSLOT', key)));
    return shards.find(({ last }) => slot <= last)!;
  }

  return {
    env: { ...fleet.env, REDIS_CLUSTER_NODES: fleet.seeds(nodes.slice(0, 3)) },
    masters: () => shards.map(({ master }) => master),
    masterOf: async (key) => (await shardOf(key)).master,
    async failOver(key, lose) {
      const shard = await shardOf(key);
      await fleet.failOver(shard.master, shard.replica, lose);
      [shard.master, shard.replica] = [shard.replica, shard.master];
      await shard.replica.restart();
      await everyNodeAgrees();
    },
    stop: fleet.stop,
  };
}

/** One server that Longshore reaches over TLS, with a client certificate, as an ACL user. It needs `openssl`. */
export async function startTls(): Promise<Topology> {
  const fleet = await createFleet();
  const [server, client] = await Promise.all(
    ['server', 'client'].map(async (name) => {
      const [cert, key] = [join(fleet.directory, `${name}.crt`), join(fleet.directory, `${name}.key`)];
      const request = 'req -x509 -newkey rsa:2048 -nodes -days 2 -addext subjectAltName=IP:127.0.0.1';
      const args = [...request.split(' '), '-subj', `/CN=${name}`, '-out', cert, '-keyout', key];
      await promisify(execFile)('openssl', args);
      return { cert, key };
    }),
  );
  const password = `${fleet.password}/@:%#?`;
  let tlsPort = 0;
  await fleet.start(async () => [
    `tls-port ${(tlsPort = await freePort())}`,
    `tls-cert-file "${server!.cert}"`,
    `tls-key-file "${server!.key}"`,
    `tls-ca-cert-file "${client!.cert}"`,
    `user operator on >${password} ~* &* +@all`,
  ]);
  return {
    env: {
      REDIS_URL: `rediss://operator:${encodeURIComponent(password)}@${HOST}:${tlsPort}/3`,
      REDIS_CA_FILE: server!.cert,
      REDIS_CERT_FILE: client!.cert,
      REDIS_KEY_FILE: client!.key,
    },
    stop: fleet.stop,
  };
}

/** One server that Longshore reaches as a user with the given ACL rules, as on a managed service. */
export async function startRestricted(rules = RESTRICTED_ACL): Promise<Topology & { node: RedisNode }> {
  const fleet = await createFleet();
  const node = await fleet.start(() => [`user tenant on >${fleet.password} ${rules}`]);
  return {
    env: { REDIS_URL: `redis://tenant:${fleet.password}@${HOST}:${node.port}` },
    node,
    stop: fleet.stop,
  };
}
