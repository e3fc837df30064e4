// Reads and writes the function's Secrets, and makes the passwords and hashes in them.
import { createHash, pbkdf2, randomInt } from 'node:crypto';
import { isDeepStrictEqual, promisify } from 'node:util';
import { type Context, type OwnerReference, Secret, type Stored } from 'longshore';
import { ownerLabels } from './names.ts';

const ALPHABET = 'ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789';
/** Elasticsearch knows only a few costs. This is its default. */
const PBKDF2_COST = 10_000;
const MAX_HASHES = 10_000;

/** Hashes by a digest of their inputs. Making them again would be most of a run's work. */
const hashes = new Map<string, string>();

export type Texts = Record<string, string>;

export interface DesiredSecret {
  name: string;
  labels: Texts;
  data: Texts;
  annotations?: Texts;
  /** Users copy it, so it names its owner in labels, and not in an owner reference. */
  isPublic?: boolean;
}

export function textsOf(secret: Secret | undefined): Texts {
  const entries = Object.entries(secret?.data ?? {});
  return Object.fromEntries(
    entries.map(([key, value]) => [key, Buffer.from(value ?? '', 'base64').toString()]),
  );
}

/** A value without what an editor or `echo` adds to it. */
export const cleaned = (text = ''): string => text.replace(/^\uFEFF|(?<![\r\n])[\r\n]+$/g, '');

function controllerReference({ apiVersion, kind, metadata: { name, uid } }: Stored): OwnerReference {
  return { apiVersion, kind, name, uid, controller: true, blockOwnerDeletion: true };
}

/**
 * Makes the Secret hold exactly `data`. It fails with 409 unless `current` is the latest state, so a password or key
 * that was generated for want of one never replaces another. It patches, as an apply would leave ECK's stale keys.
 */
export async function saveSecret(
  ctx: Context,
  owner: Stored,
  current: Stored<Secret> | undefined,
  { name, data, isPublic, annotations, ...given }: DesiredSecret,
): Promise<void> {
  const labels = { ...given.labels, ...(isPublic && ownerLabels(owner)) };
  const ours = isPublic ? [] : [controllerReference(owner)];
  const metadata = { name, labels, annotations, ownerReferences: ours };
  current ??= await ctx.create(Secret.of({ metadata, stringData: data }));

  const { labels: had = {}, annotations: noted = {}, ownerReferences: references = [] } = current.metadata;
  const texts = textsOf(current);
  const controller = references.find((reference) => reference.controller);
  // Users may make one beforehand, to choose a password or a CA. It is taken if that loses nothing.
  const isOurs = controller
    ? controller.kind === owner.kind && controller.name === owner.metadata.name
    : Object.keys(labels).some((label) => label.endsWith('name') && had[label] === labels[label]) ||
      Object.keys(texts).every((key) => texts[key] === data[key]);
  if (!isOurs) {
    // One that an ExternalSecret or a SealedSecret controls is used as it is.
    if (isDeepStrictEqual(texts, data)) return;
    throw new Error(`The Secret ${name} is someone else's. Delete it, or rename the ${owner.kind}`);
  }

  // Creating gave a public Secret an owner reference too, which goes here.
  const ownerReferences = [...references.filter((reference) => reference !== controller), ...ours];
  const wanted = [{ ...had, ...labels }, { ...noted, ...annotations }, ownerReferences, data];
  if (isDeepStrictEqual(wanted, [had, noted, references, texts])) return;
  await ctx.patch(current, {
    metadata: { labels, annotations, ownerReferences },
    data: null,
    stringData: data,
  });
}

/** For a finalizer: deletes the public Secrets of these names, which the garbage collector does not know of. */
export async function deletePublicSecrets(owner: Stored, names: string[], ctx: Context): Promise<void> {
  for (const name of names) {
    const secret = await ctx.get(Secret, name);
    if (hasLabels(secret, ownerLabels(owner))) await ctx.delete(secret!);
  }
}

export function hasLabels(secret: Stored | undefined, labels: Texts): boolean {
  return Object.entries(labels).every(([label, value]) => secret?.metadata.labels?.[label] === value);
}

export function randomText(length: number): string {
  return Array.from({ length }, () => ALPHABET[randomInt(ALPHABET.length)]).join('');
}

/** A hash for Elasticsearch's files. The salt follows from `subject`, so the hash changes only with the password. */
export async function hashOf(password: string, subject: string): Promise<string> {
  const salt = createHash('sha256').update(subject).digest();
  const key = createHash('sha256').update(salt).update(password).digest('base64');
  const hash =
    hashes.get(key) ??
    (await promisify(pbkdf2)(password, salt, PBKDF2_COST, 32, 'sha512')).toString('base64');
  if (hashes.size >= MAX_HASHES) hashes.clear();
  hashes.set(key, hash);
  return `{PBKDF2}${PBKDF2_COST}$${salt.toString('base64')}$${hash}`;
}
