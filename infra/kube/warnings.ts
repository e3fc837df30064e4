// Shows the warnings about a cluster, each distinct one once in the life of the process. As in client-go all clients
// share one destination, so that none is made without it: the process's log if it has one, and otherwise stderr.

import { hexDigest } from '../primitives/digest.ts';
import type { Logger } from '../telemetry/log.ts';

interface ClusterWarning {
  cluster: string;
  warning: string;
  /** The method and path of the first request that drew it. */
  request?: string;
}

/** Beyond this many, the warning that has been absent for longest is forgotten. */
const MAX_REMEMBERED = 10_000;
/** A tenant's server could otherwise fill the log. The rest are shown if they come again. */
const MAX_NEW_PER_RESPONSE = 32;
const MAX_LENGTH = 1024;
/** Node joins repeated headers with commas. Kubernetes uses the code 299, and the others are about caches. */
const WARNING = /(?:^|,) ?(\d{3}) [^\s",]+ "((?:[^"\\]|\\.)*)"/g;
const WITHHELD = 'The text is withheld, because it may quote a secret value';

const remembered = new Set<string>();
let log: Logger | undefined;

export function logWarningsTo(logger: Logger): void {
  log = logger;
}

/** Shows the warnings in a response's `Warning` header. */
export function warnOfHeader(header: string, cluster: string, request: string, hideValues: boolean): void {
  let shown = 0;
  for (const [, code, quoted = ''] of Buffer.from(header, 'latin1').toString().matchAll(WARNING)) {
    const warning = hideValues ? WITHHELD : quoted.replace(/\\(.)/g, '$1');
    if (code !== '299' || !quoted || !isNew(cluster, quoted)) continue;
    show({ cluster, warning: warning.slice(0, MAX_LENGTH).replace(/\p{Cc}/gu, ' '), request });
    if (++shown === MAX_NEW_PER_RESPONSE) return;
  }
}

export function warnOnce(cluster: string, warning: string): void {
  if (isNew(cluster, warning)) show({ cluster, warning });
}

function show(found: ClusterWarning): void {
  if (log) log.warn(found, 'A warning about a cluster');
  else process.stderr.write(`Warning from ${found.cluster}: ${found.warning}\n`);
}

function isNew(cluster: string, text: string): boolean {
  const key = hexDigest(cluster, text);
  const wasKnown = remembered.delete(key);
  remembered.add(key);
  if (remembered.size > MAX_REMEMBERED) remembered.delete(remembered.values().next().value!);
  return !wasKnown;
}
