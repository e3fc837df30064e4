import { z } from 'zod';
import type { Informer } from '../../infra/kube/informer.ts';
import type { Collection, Stored } from '../../infra/kube/types.ts';
import { hexDigest } from '../../infra/primitives/digest.ts';
import { parseJson } from '../../infra/primitives/json.ts';
import { ConfigMap } from '../sdk/builtin.ts';
import type { Verdict } from './conflicts.ts';
import { refText, type Target } from './entry.ts';
import { type Following, hubInformer } from './following.ts';

export const RECORD_LABEL = 'longshore.dev/fleet-record';

const text = z.string().optional();
const names = z.array(z.string());
const figure = z.number().optional();

const listingSchema = z.object({
  ref: z.object({ tenant: z.string(), name: z.string() }),
  name: z.string(),
  source: z.enum(['kubeconfig', 'longshore', 'capi', 'argocd']),
  /** Absent while it is refused. */
  id: text,
  server: text,
  address: text,
  place: text,
  isHub: z.boolean(),
  isFirst: z.boolean(),
  mode: z.enum(['active', 'paused', 'observe']),
  labels: z.record(z.string(), z.string()),
  namespaces: names.optional(),
  grants: names,
  limits: z.object({ rate: figure, burst: figure, inFlight: figure }),
  problem: text,
});

const recordSchema = z.object({
  key: z.string(),
  listing: listingSchema,
  /** The version of the Secret that the listing was made from. */
  secretVersion: text,
  proof: z
    .object({
      claim: z.object({ address: z.string(), authority: text, uid: text, namespaces: names.optional() }),
      since: figure,
    })
    .optional(),
});

/** All that is decided about a registration. It holds no credential. */
export type Listing = z.infer<typeof listingSchema>;

/** What the processes keep in the hub about one registration. */
export type FleetRecord = z.infer<typeof recordSchema>;

export interface StoredRecord {
  name: string;
  version: string;
  /** Undefined if someone has spoilt it. */
  record: FleetRecord | undefined;
  /** When this version arrived, by `performance.now()`. */
  heardAt: number;
}

/** A listing, and how this process reaches the cluster. */
export interface Listed {
  listing: Listing;
  target: Target | undefined;
  isProvisional?: boolean | undefined;
  /** When this process learnt that the listing was current, by `performance.now()`. */
  heardAt: number;
  /** Asks the hub again. Absent where that could give no better than a copy. */
  reread?: () => void;
}

/** Where a live fleet learns of its clusters. */
export interface Directory {
  unready(): string | undefined;
  /** Called after each change, once it is ready. */
  read(): Listed[];
}

export interface Installation {
  systemNamespace: string;
  serviceAccount: string;
}

/**
 * A registration keeps the id of the first of its `earlier` listings that has its address, whatever its CA has become.
 * The hub keeps it at any address. Nothing that a cluster says has a bearing on it.
 */
export function listingOf(verdict: Verdict, earlier: (Listing | undefined)[]): Listing {
  const { entry, isAdmitted, isFirst, problem } = verdict;
  const { key, ref, source, isHub, mode, terms, target } = entry;
  const name = source === 'kubeconfig' ? ref.name : refText(ref);
  const kept = earlier.find(
    (other) => other?.id && other.name === name && (isHub || other.address === target?.site.address),
  );
  return {
    ref,
    name,
    source,
    id: isAdmitted
      ? (kept?.id ?? `${name}.${hexDigest(key, isHub ? target?.identity : target?.place).slice(0, 12)}`)
      : undefined,
    server: target?.config.server,
    address: target?.site.address,
    place: target?.place,
    isHub,
    isFirst,
    mode,
    labels: terms?.labels ?? {},
    namespaces: terms?.namespaces,
    grants: terms?.grants ?? [],
    limits: terms?.limits ?? {},
    problem,
  };
}

export function recordsOf({ systemNamespace: namespace, serviceAccount }: Installation): Collection {
  return { type: ConfigMap, namespace, labelSelector: `${RECORD_LABEL}=${serviceAccount}` };
}

export function recordOf(object: Stored): FleetRecord | undefined {
  return recordSchema.safeParse(parseJson((object as ConfigMap).data?.record ?? '')).data;
}

export function followRecords(following: Following, installation: Installation): Informer<StoredRecord> {
  return hubInformer(following, recordsOf(installation), (object) => {
    const { name, resourceVersion: version } = object.metadata;
    return { name, version, record: recordOf(object), heardAt: performance.now() };
  });
}
