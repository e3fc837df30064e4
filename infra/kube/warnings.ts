// Shows the warnings about a cluster, each distinct one once in the life of the process. As in client-go all clients
// share one destination, so that none is made without it: the process's log if it has one, and otherwise stderr.

import { hexDigest } from '../primitives/digest.ts';
import { type Rate, TokenBucket } from '../primitives/limiters.ts';
import type { Logger } from '../telemetry/log.ts';

interface ClusterWarning {
  cluster: string;
  warning: string;
  /** The method and path of the first request that drew it. */
  request?: string;
}

/** Beyond this many, the warning or the cluster that has been absent for longest is forgotten. */
const MAX_REMEMBERED = 10_000;
/** A tenant's server could otherwise fill the log, and displace the others'. The rest are shown if they come again. */
const NEW_PER_CLUSTER: Rate = { rate: 1 / 60, burst: 100 };
const MAX_LENGTH = 1024;
/** Node joins repeated headers with commas. Kubernetes uses the code 299, and the others are about caches. */
const WARNING = /(?:^|,) ?(\d{3}) [^\s",]+ "((?:[^"\\]|\\.)*)"/g;
const WITHHELD = 'The text is withheld, because it may quote a secret value';

const remembered = new Map<string, true>();
const buckets = new Map<string, TokenBucket>();
let log: Logger | undefined;

export function logWarningsTo(logger: Logger): void {
  log = logger;
}

/** Shows the warnings in a response's `Warning` header. */
export function warnOfHeader(header: string, cluster: string, request: string, hideValues: boolean): void {
  const bucket = buckets.get(cluster) ?? new TokenBucket(NEW_PER_CLUSTER);
  setLatest(buckets, cluster, bucket);
  for (const [, code, quoted = ''] of Buffer.from(header, 'latin1').toString().matchAll(WARNING)) {
    const warning = hideValues ? WITHHELD : quoted.replace(/\\(.)/g, '$1');
    if (code !== '299' || !quoted || !isNew(cluster, quoted, bucket)) continue;
    show({ cluster, warning: warning.slice(0, MAX_LENGTH).replace(/\p{Cc}/gu, ' '), request });
  }
}

export function warnOnce(cluster: string, warning: string): void {
  if (isNew(cluster, warning)) show({ cluster, warning });
}

function show(found: ClusterWarning): void {
  if (log) log.warn(found, 'A warning about a cluster');
  else process.stderr.write(`Warning from ${found.cluster}: ${found.warning}\n`);
}

/** A new one for which `bucket` has no token is neither shown nor remembered. */
function isNew(cluster: string, text: string, bucket?: TokenBucket): boolean {
  const key = hexDigest(cluster, text);
  const wasKnown = remembered.has(key);
  if (!wasKnown && bucket && !bucket.tryTake()) return false;
  setLatest(remembered, key, true);
  return !wasKnown;
}

function setLatest<Value>(map: Map<string, Value>, key: string, value: Value): void {
  map.delete(key);
  map.set(key, value);
  if (map.size > MAX_REMEMBERED) map.delete(map.keys().next().value!);
}
