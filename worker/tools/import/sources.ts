// Finds the CRDs that `longshore import` was given: in files, on standard input, or in the cluster.
import { createReadStream, existsSync } from 'node:fs';
import type { Readable } from 'node:stream';
import { connectCluster, type ConnectOptions } from '../../../infra/kube/connect.ts';
import { getObject } from '../../../infra/kube/reads.ts';
import { fieldOf } from '../../../infra/primitives/json.ts';
import { messageOf } from '../../../infra/telemetry/message.ts';
import { USER_AGENT } from '../../model/release.ts';
import { CustomResourceDefinition } from '../../sdk/builtin.ts';
import { objectFiles, parseDocuments } from '../../testing/read-objects.ts';
import { type Crd, parseCrd } from './crd.ts';

/** The largest bundles, such as that of Argo Workflows, have about 11 MiB. */
const MAX_MIB = 32;
const TIMEOUT_MS = 30_000;

/** `PLURAL.GROUP`, where the group has a dot. A file's name that was mistyped is not looked for in the cluster. */
const CRD_NAME = /^[a-z\d-]+(\.[a-z\d-]+){2,}(?<!\.ya?ml|\.json)$/;

/** The CRDs of a file, a directory, `-` or a name in the cluster. Other objects, as in a bundle, are passed over. */
export async function readCrds(source: string, cluster: ConnectOptions): Promise<Crd[]> {
  if (source === '-') return naming('standard input', crdsIn(process.stdin));
  if (existsSync(source)) {
    const crds: Crd[] = [];
    for (const file of objectFiles(source))
      crds.push(...(await naming(file, crdsIn(createReadStream(file)))));
    return crds;
  }
  if (CRD_NAME.test(source)) {
    return [await naming(`${source} is no file, so the cluster was asked`, installedCrd(source, cluster))];
  }
  const advice = /^https?:/.test(source)
    ? 'For a URL, use: curl -fsSL URL | longshore import -'
    : 'A CRD in the cluster is named PLURAL.GROUP';
  throw new Error(`${source}: no such file or directory. ${advice}`);
}

function naming<T>(source: string, work: Promise<T>): Promise<T> {
  return work.catch((cause: unknown) => {
    throw new Error(`${source}: ${messageOf(cause)}`, { cause });
  });
}

async function crdsIn(stream: Readable): Promise<Crd[]> {
  const chunks: Buffer[] = [];
  let bytes = 0;
  for await (const chunk of stream as AsyncIterable<Buffer>) {
    bytes += chunk.length;
    if (bytes > MAX_MIB * 2 ** 20) throw new Error(`it is larger than ${MAX_MIB} MiB`);
    chunks.push(chunk);
  }
  return parseDocuments(Buffer.concat(chunks).toString())
    .flat()
    .filter((object) => fieldOf(object, 'kind') === CustomResourceDefinition.kind)
    .map(parseCrd);
}

async function installedCrd(name: string, cluster: ConnectOptions): Promise<Crd> {
  const client = await connectCluster({ ...cluster, userAgent: USER_AGENT });
  try {
    const crd = await getObject(client, CustomResourceDefinition, { name }, AbortSignal.timeout(TIMEOUT_MS));
    if (!crd) throw new Error(`${client.name} has no CRD of this name. \`kubectl get crds\` lists them`);
    return parseCrd(crd);
  } finally {
    await client.close();
  }
}
