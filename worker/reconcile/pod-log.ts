import type { Member } from '../model/cluster.ts';
import { Pod } from '../sdk/builtin.ts';
import type { PodLog, PodLogOptions } from '../sdk/context.ts';
import type { ObjectKey } from '../sdk/kind.ts';
import { checkOptions } from '../sdk/unknown-option.ts';
import { resolveNamespace } from './reader.ts';

const DEFAULT_BYTES = 2 ** 20;
const MAX_BYTES = 64 * 2 ** 20;

export async function readPodLog(
  run: { cluster: Member; defaultNamespace: string | undefined; signal: AbortSignal },
  pod: string | ObjectKey,
  options: PodLogOptions = {},
): Promise<PodLog> {
  checkOptions('podLog', options, ['container', 'maxBytes', 'tailLines', 'previous']);
  const { container, maxBytes = DEFAULT_BYTES, tailLines, previous } = options;
  if (!(Number.isInteger(maxBytes) && maxBytes > 0 && maxBytes <= MAX_BYTES)) {
    throw new TypeError(`maxBytes must be a whole number from 1 to ${MAX_BYTES}, not ${String(maxBytes)}`);
  }
  const key = typeof pod === 'string' ? { name: pod } : pod;
  const text = await run.cluster.client.request<string>({
    method: 'GET',
    type: Pod,
    namespace: resolveNamespace(run, Pod, key),
    name: key.name,
    subresource: 'log',
    query: {
      container,
      // The extra byte tells a log that was cut from one that just fits.
      limitBytes: String(maxBytes + 1),
      tailLines: tailLines?.toString(),
      previous: previous ? 'true' : undefined,
    },
    asText: true,
    signal: run.signal,
  });
  if (Buffer.byteLength(text) <= maxBytes) return { text, truncated: false };
  // As a stream, the decoder leaves out a character that the cut has split.
  const start = new TextDecoder().decode(Buffer.from(text).subarray(0, maxBytes), { stream: true });
  return { text: start, truncated: true };
}
