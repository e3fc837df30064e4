// Puts a run's writes under the repair backoff, by saying when two of them are the same.
import type { RepairBackoff } from '../../infra/kube/repairs.ts';
import type { KubeObject, Stored } from '../../infra/kube/types.ts';
import { encodeJson, fieldOf, isMapping } from '../../infra/primitives/json.ts';
import { displayKey, keyText } from '../model/key.ts';
import type { RunRequest } from './context.ts';
import { actionOf, type WriteRequest } from './sender.ts';

/**
 * `run.send`, which throws `ContestedError` for a repair that must wait. `subject` gives the object that is being
 * reconciled. A change to that starts every count again, so a contested child holds up none of its edits.
 */
export function withRepairBackoff(
  run: RunRequest,
  repairs: RepairBackoff,
  subject: () => { uid: string; revision: unknown } | undefined,
): RunRequest['send'] {
  const { cluster, controller, key } = run;
  return async (request, current, signal, target) => {
    const { type, namespace, subresource } = request;
    const name = request.name ?? (request.body as KubeObject | undefined)?.metadata?.name;
    // A repair is of one stored object, and only its version tells whether a write has changed it.
    const canRepair = name && !type.unstored && (!current || current.metadata.resourceVersion);
    if (!canRepair || target?.mode === 'observe') return run.send(request, current, signal, target);
    const part = subresource ? `the ${subresource} of ` : '';
    const object = `${part}${type.kind} ${displayKey(keyText({ namespace, name }))}`;
    const own = subject();
    const noteChange = repairs.admit({
      key: `${cluster.id} ${controller.name} ${keyText(key)} ${target?.id} ${type.group} ${object}`,
      object: target ? `${object} in ${target.ref.name}` : object,
      content: () => [
        own && own.uid === current?.metadata.uid ? editOf(request, current) : own,
        contentOf(request, current),
      ],
    });
    const result = await run.send(request, current, signal, target);
    const isChange =
      actionOf(request, current) === 'delete' ||
      result.metadata.resourceVersion !== current?.metadata.resourceVersion;
    if (isChange) noteChange();
    return result;
  };
}

/** For a write to the reconciled object. The undoing of a write to its spec is an edit too, so there none counts. */
function editOf({ subresource, body, effect = body as object }: WriteRequest, { metadata }: Stored): unknown {
  const isMetadata = Object.keys(effect ?? {}).every((name) =>
    ['apiVersion', 'kind', 'metadata'].includes(name),
  );
  return [metadata.uid, subresource === 'status' || isMetadata ? metadata.generation : undefined];
}

/** A patch counts with the values that it replaces: one that clears a new request each time repairs nothing. */
function contentOf(request: WriteRequest, current: Stored | undefined): string {
  if (actionOf(request, current) === 'delete') return 'DELETE';
  const body = (request.effect ?? request.body) as KubeObject;
  const asked = { ...body, metadata: { ...body.metadata, resourceVersion: undefined } };
  const replaced =
    request.method === 'PATCH' && request.patchType !== 'apply' ? valuesUnder(asked, current) : undefined;
  return encodeJson([asked, replaced]).replace(/"lastTransitionTime":"[^"]*"/g, '');
}

function valuesUnder(patch: unknown, stored: unknown): unknown {
  if (!isMapping(patch)) return patch === undefined ? undefined : stored;
  return Object.entries(patch).map(([name, inner]) => valuesUnder(inner, fieldOf(stored, name)));
}
