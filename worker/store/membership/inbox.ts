// A process's Pub/Sub channel, by which a script can reach it at once from any keyspace. A message is only a hint:
// it may be lost, and a Redis user without channels gets none. Whatever it announces is also found without it.
//
// The subscription is made on the server that holds the heartbeats, where their script can see it. It ends as soon as
// the process is killed, which is how the other watchers learn of that before its heartbeat runs out.
import type { Redis } from 'ioredis';
import {
  connectBeside,
  disconnectRedis,
  type RedisClient,
  serverOf,
} from '../../../infra/redis/connection.ts';
import { FLEET_KEYSPACE, keyspaceOf } from '../keyspace.ts';

/** Subscribing again retries a failure, and lets a connection that only listens notice that it has gone silent. */
const RESUBSCRIBE_MS = 10_000;

export class Inbox {
  /** Defined only while the process is subscribed. */
  channel: string | undefined;
  private connection: Redis | undefined;
  private server: string | undefined;
  private subscribedAt = 0;

  /** `onMessage` also gets an empty message whenever the subscription begins or ends. */
  constructor(
    private readonly redis: RedisClient,
    private readonly prefix: string,
    private readonly process: string,
    private readonly onMessage: (text: string) => void,
  ) {
    this.maintain();
  }

  /** Call it at each heartbeat. It follows the heartbeats to another node of a Redis Cluster. */
  maintain(): void {
    const server = serverOf(this.redis, keyspaceOf(this.redis, this.prefix, FLEET_KEYSPACE).base);
    if (server && server.name !== this.server) {
      void this.close();
      this.server = server.name;
      this.open(connectBeside(server.client));
    } else if (
      this.connection?.status === 'ready' &&
      performance.now() - this.subscribedAt > RESUBSCRIBE_MS
    ) {
      this.subscribe(this.connection);
    }
  }

  async close(): Promise<void> {
    const { connection } = this;
    this.channel = this.connection = undefined;
    if (connection) await disconnectRedis(connection);
  }

  private open(connection: Redis): void {
    this.connection = connection;
    connection.on('message', (_channel: string, text: string) => this.onMessage(text));
    connection.on('close', () => this.become(connection, undefined));
    connection.on('ready', () => this.subscribe(connection));
  }

  private subscribe(connection: Redis): void {
    const channel = `${this.prefix}:${this.process}`;
    this.subscribedAt = performance.now();
    connection.subscribe(channel).then(
      () => this.become(connection, channel),
      () => this.become(connection, undefined),
    );
  }

  private become(connection: Redis, channel: string | undefined): void {
    if (connection !== this.connection || channel === this.channel) return;
    this.channel = channel;
    this.onMessage('');
  }
}
