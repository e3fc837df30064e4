import type { ApiRequest, KubeObject, Stored } from '../../infra/kube/types.ts';
import { privatePaths } from '../model/projection.ts';
import type { ShownWrite, ShownWrites } from '../model/writes.ts';
import type { Kind } from '../sdk/kind.ts';
import { changedPaths } from './changed-paths.ts';

const MAX_LISTED = 20;
const MAX_FIELDS = 10;
const MAX_PATH_LENGTH = 120;
/** Of JSON, for the writes that one run lists. */
const MAX_LENGTH = 3000;

/** `current` is the object that the write was decided on. */
export function describeWrite(request: ApiRequest & { type: Kind }, current: Stored | undefined): ShownWrite {
  const { type, method, namespace, subresource } = request;
  const about = {
    kind: type.kind,
    namespace,
    name: request.name ?? (request.body as KubeObject).metadata.name,
  };
  if (method === 'DELETE') return { action: 'delete', ...about };
  if (!current) return { action: 'create', ...about };
  return {
    action: subresource ? 'status' : 'update',
    ...about,
    fields: changedPaths(request, current, privatePaths(type)),
  };
}

export function describeEvent({ kind, metadata: { namespace, name } }: KubeObject): ShownWrite {
  return { action: 'event', kind, namespace, name };
}

function shortened(write: ShownWrite): ShownWrite {
  if (!write.fields) return write;
  const fields = write.fields.slice(0, MAX_FIELDS).map((path) => path.slice(0, MAX_PATH_LENGTH));
  if (write.fields.length > MAX_FIELDS) fields.push(`and ${write.fields.length - MAX_FIELDS} more`);
  return { ...write, fields };
}

/** The writes of one run, at a size fit to store. */
export class WriteLog {
  readonly shown: ShownWrites = { writes: [], moreWrites: 0 };
  /** Whether any is more than a report, as a status or an Event is. */
  changesObjects = false;
  private length = 0;

  get isEmpty(): boolean {
    return this.length === 0;
  }

  add(write: ShownWrite): void {
    this.changesObjects ||= write.action !== 'status' && write.action !== 'event';
    const listed = shortened(write);
    this.length += JSON.stringify(listed).length;
    if (this.shown.writes.length < MAX_LISTED && this.length <= MAX_LENGTH) this.shown.writes.push(listed);
    else this.shown.moreWrites++;
  }
}
