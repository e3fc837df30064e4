// A process's Pub/Sub channel, by which a script can reach it at once from any keyspace. A message is only a hint:
// it may be lost, and a Redis user without channels gets none. Whatever it announces is also found without it.
import { connectRedis, disconnectRedis, type RedisClient } from '../../../infra/redis/connection.ts';
import type { RedisSettings } from '../../../infra/redis/settings.ts';
import type { Logger } from '../../../infra/telemetry/log.ts';

export class Inbox {
  /** Undefined until the process has subscribed. */
  channel: string | undefined;
  private readonly redis: RedisClient;

  constructor(settings: RedisSettings, log: Logger, process: string, onMessage: (text: string) => void) {
    const channel = `${settings.prefix}:${process}`;
    this.redis = connectRedis(settings, 'store', log);
    this.redis.on('message', (_channel: string, text: string) => onMessage(text));
    this.redis.on('ready', () => {
      this.redis.subscribe(channel).then(
        () => (this.channel = channel),
        () => (this.channel = undefined),
      );
    });
  }

  close(): Promise<void> {
    this.channel = undefined;
    return disconnectRedis(this.redis);
  }
}
