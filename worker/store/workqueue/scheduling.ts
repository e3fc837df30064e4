import { randomBytes } from 'node:crypto';

/** `express` carries the first few changes of each namespace, so that they pass floods and resyncs in `bulk`. */
export const QUEUES = ['express', 'bulk'] as const;
export type QueueName = (typeof QUEUES)[number];

/** A key's turn to run. Only the latest ticket of a key is honoured, so delivering one twice or late is harmless. */
export interface Ticket {
  controller: string;
  queue: QueueName;
  ticket: string;
  /** `namespace/name`. */
  key: string;
  /** It is part of a resync. */
  backlog: boolean;
  /** Workers have died while running it. */
  alone: boolean;
}

export type OfferReply = [
  controller: string,
  queue: QueueName,
  ticket: string,
  key: string,
  backlog: 0 | 1,
  alone: 0 | 1,
];

export function parseOffers(replies: OfferReply[]): Ticket[] {
  return replies.map(([controller, queue, ticket, key, backlog, alone]) => ({
    controller,
    queue,
    ticket,
    key,
    backlog: backlog === 1,
    alone: alone === 1,
  }));
}

const processToken = `t${randomBytes(9).toString('hex')}`;
let issued = 0;

/** Random to this process and never repeated in it. */
export function uniqueToken(): string {
  return `${processToken}-${(issued++).toString(36)}`;
}
