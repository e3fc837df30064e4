// Reads the listener's certificate and key from files, and reloads them when they change. A bad pair is logged once,
// and the last good one stays in service.

import { readFile } from 'node:fs/promises';
import { createSecureContext } from 'node:tls';
import { pause } from '../../infra/primitives/waiting.ts';
import type { Logger } from '../../infra/telemetry/log.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import type { KeyPair } from '../sdk/certificates.ts';

const POLL_MS = 1000;

export interface KeyPairFiles {
  certFile: string;
  keyFile: string;
}

/** Throws unless the files hold a certificate and its key. */
export async function readPair(files: KeyPairFiles): Promise<KeyPair> {
  return checked(await readTexts(files));
}

/**
 * Calls `use` with each new pair, until the signal aborts. It polls, since the kubelet updates a volume by swapping a
 * link above the files, which need not cause a file event.
 */
export async function followPair(
  files: KeyPairFiles,
  first: KeyPair,
  { use, log, signal }: { use: (pair: KeyPair) => void; log: Logger; signal: AbortSignal },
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

async function readTexts({ certFile, keyFile }: KeyPairFiles): Promise<KeyPair> {
  const read = async (path: string): Promise<string> => (await readFile(path, 'utf8')).replace(/^\uFEFF/, '');
  const [cert, key] = await Promise.all([read(certFile), read(keyFile)]);
  return { cert, key };
}

function checked(pair: KeyPair): KeyPair {
  try {
    // Node reads an empty string as no certificate, and would then fail every handshake.
    if (!pair.cert.trim() || !pair.key.trim()) throw new Error('a file is empty');
    createSecureContext(pair);
    return pair;
  } catch (error) {
    throw new Error(`they are not a PEM certificate and its key (${messageOf(error)})`, { cause: error });
  }
}
