import { closeSync, fstatSync, openSync, readSync } from 'node:fs';
import { idOf, type ObjectId } from './api.ts';

/** What the tally function puts in each write. The times come from the function, before the runtime checks its lock. */
export interface Stamp {
  run: string;
  startedAt: number;
  askedAt: number;
  text: string;
}

/** One of Longshore's requests, as the API server recorded it. */
export interface Request {
  verb: string;
  resource: string;
  id: ObjectId;
  code: number;
  receivedAt: number;
  stamp?: Stamp;
}

export const isWrite = ({ verb }: Request) => !['get', 'list', 'watch'].includes(verb);

export function auditPolicy(user: string): object {
  const sheets = { verbs: ['create', 'patch', 'update'], resources: [{ resources: ['configmaps'] }] };
  return {
    omitStages: ['RequestReceived'],
    rules: [
      { level: 'Request', users: [user], ...sheets },
      { level: 'Metadata', users: [user] },
    ],
  };
}

function requestOf({
  verb,
  objectRef,
  responseStatus,
  requestReceivedTimestamp,
  requestObject,
}: any): Request {
  const { resource = '', namespace, name = '' } = objectRef ?? {};
  const data = requestObject?.data;
  return {
    verb,
    resource,
    id: idOf(resource, { namespace, name }),
    code: responseStatus?.code,
    receivedAt: Date.parse(requestReceivedTimestamp),
    stamp: data && {
      run: data.run,
      text: data.text,
      startedAt: Number(data.startedAt),
      askedAt: Number(data.askedAt),
    },
  };
}

/** Follows an audit log as it grows. */
export class AuditLog {
  private readonly file: string;
  private readonly requests: Request[] = [];
  private readonly watches = new Set<string>();
  private offset = 0;

  constructor(file: string) {
    this.file = file;
  }

  /** Every request so far. A watch, which is logged when it opens and again when it ends, counts once. */
  read(): Request[] {
    const file = openSync(this.file, 'r');
    const added = Buffer.alloc(fstatSync(file).size - this.offset);
    readSync(file, added, 0, added.length, this.offset);
    closeSync(file);
    const complete = added.subarray(0, added.lastIndexOf('\n') + 1);
    this.offset += complete.length;
    for (const line of complete.toString().split('\n').slice(0, -1)) {
      // A server that was killed in mid-line leaves half an event in front of its successor's first.
      const event = JSON.parse(line.slice(line.lastIndexOf('{"kind":"Event","apiVersion":"audit.k8s.io')));
      if (this.watches.has(event.auditID)) continue;
      if (event.verb === 'watch') this.watches.add(event.auditID);
      this.requests.push(requestOf(event));
    }
    return this.requests;
  }
}
