import { readFile } from 'node:fs/promises';
import { createSecureContext } from 'node:tls';
import type { Logger } from '../../infra/telemetry/log.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import { pause } from '../../infra/primitives/waiting.ts';
import type { Pair } from './certificates/pem.ts';

const POLL_MS = 1000;

export interface TlsFiles {
  certFile: string;
  keyFile: string;
}

/** Throws unless the files hold a certificate and its key. */
export async function readPair(files: TlsFiles): Promise<Pair> {
  return checked(await readTexts(files));
}

/**
 * Calls `use` with each new pair, until the signal aborts. It goes by content, since the kubelet swaps a link above
 * the files and no file event need arrive.
 */
export async function followPair(
  files: TlsFiles,
  first: Pair,
  { use, log, signal }: { use: (pair: Pair) => void; log: Logger; signal: AbortSignal },
): Promise<void> {
  let served = first;
  let problem: string | undefined;
  for (await pause(POLL_MS, signal); !signal.aborted; await pause(POLL_MS, signal)) {
    try {
      const pair = await readTexts(files);
      if (pair.cert !== served.cert || pair.key !== served.key) {
        use((served = checked(pair)));
        log.info('The listener has a new certificate');
      }
      problem = undefined;
    } catch (error) {
      if (messageOf(error) === problem) continue;
      problem = messageOf(error);
      log.warn({ cause: problem }, 'The listener keeps its last certificate');
    }
  }
}

async function readTexts({ certFile, keyFile }: TlsFiles): Promise<Pair> {
  const read = async (path: string): Promise<string> => (await readFile(path, 'utf8')).replace(/^\uFEFF/, '');
  const [cert, key] = await Promise.all([read(certFile), read(keyFile)]);
  return { cert, key };
}

function checked(pair: Pair): Pair {
  try {
    // TLS takes an empty text for none, and would then fail every handshake.
    if (!pair.cert.trim() || !pair.key.trim()) throw new Error('a file is empty');
    createSecureContext(pair);
    return pair;
  } catch (error) {
    throw new Error(`they are not a PEM certificate and its key (${messageOf(error)})`, { cause: error });
  }
}
