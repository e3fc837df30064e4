import { closeSync, fstatSync, openSync, readSync } from 'node:fs';
import { idOf, type ObjectId } from './api.ts';

/** What the tally function puts in each write. The times come from the function, before the runtime checks its lock. */
export interface Stamp {
  run: string;
  startedAt: number;
  askedAt: number;
  text: string;
  release: string;
  /** The cluster of the Tally that the run was given. */
  home: string;
}

/** One of Longshore's requests, as the API server recorded it. */
export interface Request {
  verb: string;
  resource: string;
  id: ObjectId;
  code: number;
  receivedAt: number;
  stamp?: Stamp;
  /** A list of a single object, with which a watcher looks at the server before it watches. */
  isProbe?: boolean;
}

/** An access review is a question, though its verb is `create`. */
export const isWrite = ({ verb, resource }: Request) =>
  !['get', 'list', 'watch'].includes(verb) && !resource.endsWith('reviews');

/** Only Longshore and its agents have ServiceAccounts. */
export const ACCOUNTS = 'system:serviceaccounts';

const SHEETS = { verbs: ['create', 'patch', 'update'], resources: [{ resources: ['configmaps'] }] };

export const AUDIT_POLICY = {
  omitStages: ['RequestReceived'],
  rules: [
    { level: 'Request', userGroups: [ACCOUNTS], ...SHEETS },
    { level: 'Metadata', userGroups: [ACCOUNTS] },
  ],
};

function requestOf({
  verb,
  objectRef,
  responseStatus,
  requestReceivedTimestamp,
  requestObject,
  requestURI,
}: any): Request {
  const { resource = '', namespace, name = '' } = objectRef ?? {};
  const data = requestObject?.data;
  return {
    verb,
    resource,
    id: idOf(resource, { namespace, name }),
    code: responseStatus?.code,
    receivedAt: Date.parse(requestReceivedTimestamp),
    isProbe: /[?&]limit=1(&|$)/.test(requestURI),
    stamp: data?.run && {
      run: data.run,
      text: data.text,
      release: data.release,
      home: data.home,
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
