// Ids for what must never be confused across processes: locks, tickets, epochs and the holders of leases.
import { randomBytes } from 'node:crypto';

const processToken = `t${randomBytes(9).toString('hex')}`;
let issued = 0;

/** Random to this process and never repeated in it. It has no space or slash. */
export function uniqueToken(): string {
  return `${processToken}-${(issued++).toString(36)}`;
}
