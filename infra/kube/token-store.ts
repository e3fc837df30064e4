// The OIDC tokens of one user in a kubeconfig file, which kubectl and other processes use too. An issuer may accept each
// refresh token only once, so whoever spends one must leave its successor in the file.
//
// There are two locks. kubectl's, `FILE.lock`, is held only for a write, since kubectl fails when it finds it and never
// clears one that was left behind. Longshore's own is held for a whole refresh, so that two processes never spend one token.

import { closeSync, ftruncateSync, lstatSync, openSync, rmSync, writeFileSync } from 'node:fs';
import { readFile, realpath, stat, utimes } from 'node:fs/promises';
import { isDeepStrictEqual } from 'node:util';
import type { Node, Pair, YAMLMap } from 'yaml';
import { sleep } from '../primitives/waiting.ts';
import type { OidcConfig, OidcTokens } from './config.ts';
import { kubeconfigOf, readOidc } from './kubeconfig.ts';
import { decode, editText, loadYaml, parseDocument, parseYaml } from './yaml.ts';

/** A holder touches its lock every second, so one that is this old has lost its process. */
const STALE_LOCK_MS = 10_000;
const LOCK_TOUCH_MS = 1000;
const LOCK_POLL_MS = 50;

const heldLocks = new Set<string>();

/** Undefined if the file no longer has this user with this issuer and client, or cannot be read again. */
export async function readTokens(oidc: OidcConfig): Promise<OidcTokens | undefined> {
  try {
    return await tokensIn(decode(await readRegularFile(oidc.file)), oidc);
  } catch {
    return undefined;
  }
}

/** Runs `refresh` while no other Longshore process refreshes a token of this file. `signal` ends the wait. */
export async function excludingOthers<T>(
  { file }: OidcConfig,
  signal: AbortSignal,
  refresh: () => Promise<T>,
): Promise<T> {
  return withLock(`${await realpath(file).catch(() => file)}.longshore-lock`, refresh, signal);
}

/** Puts `tokens` where the refresh token `spent` is, and changes no other byte. A login made meanwhile is left alone. */
export function writeTokens(oidc: OidcConfig, spent: string, tokens: OidcTokens): Promise<void> {
  return withLock(`${oidc.file}.lock`, async () => {
    const before = await readRegularFile(oidc.file);
    if ((await tokensIn(decode(before), oidc))?.refreshToken !== spent) return;
    const after = await editText(before, (text) => replaceTokens(text, spent, tokens));
    if (!isDeepStrictEqual(await tokensIn(decode(after), oidc), tokens))
      throw new Error('its YAML is too intricate');
    try {
      overwrite(oidc.file, after);
    } catch (error) {
      // A full disk may have taken a part.
      overwrite(oidc.file, before);
      throw error;
    }
  });
}

/** In place, as kubectl writes, which keeps the mode, the owner, links and a bind mount. The file is never empty. */
function overwrite(file: string, bytes: Buffer): void {
  const descriptor = openSync(file, 'r+');
  try {
    writeFileSync(descriptor, bytes);
    ftruncateSync(descriptor, bytes.length);
  } finally {
    closeSync(descriptor);
  }
}

/** A pipe has given all that it had, and opening it again could wait for ever. */
async function readRegularFile(file: string): Promise<Buffer> {
  if (!(await stat(file)).isFile()) throw new Error('it is not a regular file');
  return readFile(file);
}

async function tokensIn(text: string, oidc: OidcConfig): Promise<OidcTokens | undefined> {
  const user = kubeconfigOf(await parseYaml(text, 'it'), oidc.file).users.get(oidc.user);
  if (!user?.has('auth-provider')) return undefined;
  const { issuer, clientId, idToken, refreshToken } = readOidc(user, oidc.user);
  return issuer === oidc.issuer && clientId === oidc.clientId ? { idToken, refreshToken } : undefined;
}

/** Every mapping with the spent token gets the new ones: an anchor that the user merges, and any copy of the user. */
async function replaceTokens(text: string, spent: string, tokens: OidcTokens): Promise<string> {
  const yaml = await loadYaml();
  const document = parseDocument(yaml, text, 'it')!;
  const edits: [start: number, end: number, text: string][] = [];
  const pairOf = ({ items }: YAMLMap, name: string): Pair | undefined =>
    items.findLast(({ key }) => yaml.isScalar(key) && key.value === name);
  const replace = ({ value }: Pair, token = ''): void => {
    const [start, end] = (value as Node).range!;
    const { length } = text.slice(start, end).trimEnd();
    edits.push([start, start + length, length > 0 ? JSON.stringify(token) : ` ${JSON.stringify(token)} `]);
  };
  yaml.visit(document, {
    Map(_key, map) {
      const [refresh, id] = [pairOf(map, 'refresh-token'), pairOf(map, 'id-token')];
      const held = yaml.isAlias(refresh?.value) ? refresh.value.resolve(document) : refresh?.value;
      if (!refresh || !yaml.isScalar(held) || held.value !== spent) return;
      replace(refresh, tokens.refreshToken);
      if (id) return replace(id, tokens.idToken);
      const [start] = (refresh.key as Node).range!;
      const lineStart = /(\r\n|\r|\n) *$/.exec(text.slice(0, start))?.[0] ?? ' ';
      const value = JSON.stringify(tokens.idToken ?? '');
      edits.push([start, start, `${map.flow ? `"id-token": ${value},` : `id-token: ${value}`}${lineStart}`]);
    },
  });
  return edits
    .sort(([a], [b]) => b - a)
    .reduce((edited, [start, end, part]) => edited.slice(0, start) + part + edited.slice(end), text);
}

/** Where no lock can be made, as in a read-only directory, nobody else has one either, and `work` runs without. */
async function withLock<T>(lock: string, work: () => Promise<T>, signal?: AbortSignal): Promise<T> {
  for (;;) {
    try {
      if (tryLock(lock)) break;
    } catch {
      return work();
    }
    await sleep(LOCK_POLL_MS, signal);
  }
  const touching = setInterval(
    () => void utimes(lock, new Date(), new Date()).catch(() => {}),
    LOCK_TOUCH_MS,
  );
  if (heldLocks.size === 0) process.on('exit', removeHeldLocks);
  heldLocks.add(lock);
  try {
    return await work();
  } finally {
    clearInterval(touching);
    heldLocks.delete(lock);
    if (heldLocks.size === 0) process.off('exit', removeHeldLocks);
    rmSync(lock, { force: true });
  }
}

function removeHeldLocks(): void {
  for (const lock of heldLocks) rmSync(lock, { force: true });
}

/** A stale lock is cleared under a lock of its own, or the slower of two processes would clear the other's new one. */
function tryLock(lock: string): boolean {
  try {
    writeFileSync(lock, '', { flag: 'wx', mode: 0o600 });
    return true;
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== 'EEXIST') throw error;
  }
  const clearing = `${lock}.clearing`;
  if (!isStale(lock) || !tryLock(clearing)) return false;
  try {
    if (isStale(lock)) rmSync(lock, { force: true });
  } finally {
    rmSync(clearing, { force: true });
  }
  return false;
}

function isStale(lock: string): boolean {
  const found = lstatSync(lock, { throwIfNoEntry: false });
  return found !== undefined && Math.abs(Date.now() - found.mtimeMs) >= STALE_LOCK_MS;
}
