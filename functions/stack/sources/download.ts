import { createHash } from 'node:crypto';
import { createWriteStream } from 'node:fs';
import type { IncomingMessage } from 'node:http';
import { pipeline } from 'node:stream/promises';
import { guardedAgent, messageOf } from 'longshore';
import { StackProblem, unavailable } from '../problem.ts';
import { tooLarge } from './limits.ts';
import { ARTIFACT_HOSTS } from './settings.ts';
import type { FetchContext, SourceSettings } from './types.ts';

export interface Artifact {
  url: URL;
  /** `ALGORITHM:HEX`. */
  digest: string;
}

/** Saves an artifact as `file`, and resolves only if it has its digest. */
export async function download(
  { url, digest }: Artifact,
  file: string,
  settings: SourceSettings,
  { signal: stopped, closedNetworks: closed }: FetchContext,
): Promise<void> {
  const secure = url.protocol === 'https:';
  const { get } = secure ? await import('node:https') : await import('node:http');
  const agent = await guardedAgent({ allow: settings.artifactHosts, title: ARTIFACT_HOSTS, closed, secure });
  const deadline = AbortSignal.timeout(settings.timeout);
  const signal = AbortSignal.any([stopped, deadline]);
  const [algorithm, expected] = digest.split(':') as [string, string];
  const hash = createHash(algorithm);

  async function* measure(chunks: AsyncIterable<Buffer>): AsyncIterable<Buffer> {
    let size = 0;
    for await (const chunk of chunks) {
      size += chunk.length;
      if (size > settings.maxBytes) throw tooLarge(settings);
      hash.update(chunk);
      yield chunk;
    }
  }

  try {
    const response = await new Promise<IncomingMessage>((resolve, reject) => {
      get(url, { agent, signal, headers: { 'user-agent': 'longshore' } }, resolve).on('error', reject);
    });
    if (response.statusCode !== 200) throw new Error(`it answered ${response.statusCode}`);
    if (Number(response.headers['content-length']) > settings.maxBytes) throw tooLarge(settings);
    await pipeline(response, measure, createWriteStream(file), { signal });
  } catch (error) {
    stopped.throwIfAborted();
    if (error instanceof StackProblem) throw error;
    const why = deadline.aborted ? `it took over ${settings.timeout / 1000} s` : messageOf(error);
    // Only the host is shown, since the rest of the URL may hold a signature.
    throw unavailable(`Cannot download the artifact from ${url.host}: ${why}`);
  } finally {
    agent.destroy();
  }
  if (hash.digest('hex') !== expected) {
    throw unavailable(`The artifact from ${url.host} does not have the digest ${digest}`);
  }
}
