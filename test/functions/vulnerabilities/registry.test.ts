// How `vulnerabilities` talks to registries. Every host here is one that the test has started on loopback.
import { readFile } from 'node:fs/promises';
import { text } from 'node:stream/consumers';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, it, onTestFinished } from 'vitest';
import { Network } from '../../../functions/vulnerabilities/network.ts';
import { checkedSize, pull } from '../../../functions/vulnerabilities/pull.ts';
import { parseImageId, parseReference } from '../../../functions/vulnerabilities/reference.ts';
import { Resolver } from '../../../functions/vulnerabilities/resolver.ts';
import { createScratchDirectory, type ScratchDirectory } from '../../../infra/os/scratch-directory.ts';
import { alpineImage, indexOf, sha256 } from './images.ts';
import {
  ENCODED_LOGIN,
  type Intercept,
  LOGIN,
  type Registry,
  startFront,
  startRegistry,
} from './registry-server.ts';

const [amd64, arm64] = [alpineImage({ musl: '1-r0' }), alpineImage({ musl: '2-r0' })];
const index = indexOf({ amd64, arm64 });
let directory: ScratchDirectory;
let registry: Registry;

beforeAll(async () => {
  directory = await createScratchDirectory(join(tmpdir(), 'longshore-registry-'));
  registry = await startRegistry(directory.path);
  await registry.push('team/app', index);
});

afterAll(async () => {
  await registry?.stop();
  await directory.remove();
});

async function front(intercept?: Intercept) {
  const started = await startFront(registry, intercept);
  onTestFinished(started.stop);
  return started;
}

function resolve(
  host: string,
  { listed = [host], allowed = listed, imageId, platform = 'linux/amd64', login = LOGIN }: any = {},
) {
  const resolver = new Resolver(new Network({ allowed, plainHttp: listed, proxy: undefined }), {
    ttl: 1,
    retryAfter: 1,
  });
  const wanted = {
    reference: parseReference(`${host}/team/app:1`),
    running: parseImageId(imageId),
    platform,
  };
  return resolver.resolve(wanted, async () => [login]);
}

const download = (image: any) => pull(image, directory.path, new AbortController().signal);

it('takes the image of a platform from an index, and says when there is none', async () => {
  const onArm = await resolve(registry.host, { platform: 'linux/arm64' });
  expect(onArm).toMatchObject({ index: index.digest, manifest: { digest: arm64.digest } });
  await expect(resolve(registry.host, { platform: 'windows/amd64' })).rejects.toThrow(
    /no image for windows\/amd64/,
  );
});

it('finds what runs by a bare ID, or under the other name that the node has for it', async () => {
  const digestFor = async (imageId: string) => (await resolve(registry.host, { imageId })).manifest.digest;
  expect(await digestFor(`docker://${amd64.configDigest}`)).toBe(amd64.digest);
  expect(await digestFor(arm64.digest)).toBe(arm64.digest);
  expect(await digestFor(sha256('loaded into the node'))).toBe(amd64.digest);
  const other = alpineImage({ zlib: '1-r0' });
  await registry.push('alias', other);
  expect(await digestFor(`${registry.host}/alias@${other.digest}`)).toBe(other.digest);
  await expect(digestFor(`${registry.host}/team/app@${other.digest}`)).rejects.toMatchObject({
    reason: 'ImageNotFound',
  });
});

it('trades the login for a token, renews it, and gives neither to the host of the layers', async () => {
  let valid = 'first';
  const tokens = await front(({ headers }, answer) =>
    headers.authorization === `Basic ${ENCODED_LOGIN}`
      ? answer.end(JSON.stringify({ access_token: valid }))
      : answer.writeHead(401).end(),
  );
  const storage = await front();
  const { host } = await front(({ url, headers }, answer) => {
    const challenge = `Bearer realm="http://${tokens.host}/token",service="a registry",scope="repository:x:pull,push"`;
    if (headers.authorization !== `Bearer ${valid}`)
      return answer.writeHead(401, { 'www-authenticate': challenge }).end();
    return (
      url!.includes('/blobs/') && answer.writeHead(307, { location: `http://${storage.host}${url}` }).end()
    );
  });
  const listed = [host, tokens.host, storage.host];
  const image = await resolve(host, { listed });
  valid = 'second';
  await download(image);

  const layer = amd64.blobs[1]!;
  expect(await readFile(join(directory.path, 'blobs', ...sha256(layer).split(':')))).toEqual(layer);
  const asked = 'GET /token?service=a+registry&scope=repository%3Ateam%2Fapp%3Apull';
  expect(tokens.requests.map(({ line }) => line)).toEqual([asked, asked]);
  expect(storage.requests.map(({ authorization }) => authorization)).toEqual([undefined, undefined]);
  const login = { ...LOGIN, password: 'wrong' };
  await expect(resolve(host, { listed, login })).rejects.toMatchObject({ reason: 'Unauthorized' });
});

it.for(['http', 'https'])(
  'follows no name, redirect or realm to an unlisted port over %s',
  async (scheme) => {
    const unlisted = await front();
    const location = `${scheme}://${unlisted.host}/v2/`;
    const redirecting = await front((_, answer) => answer.writeHead(302, { location }).end());
    const delegating = await front((_, answer) =>
      answer.writeHead(401, { 'www-authenticate': `Bearer realm="${location}"` }).end(),
    );
    const lists = { listed: [redirecting.host, delegating.host], allowed: ['*'] };
    for (const { host } of [unlisted, redirecting, delegating]) {
      await expect(resolve(host, lists)).rejects.toMatchObject({ reason: 'RegistryNotAllowed' });
    }
    expect(unlisted.requests).toEqual([]);
  },
);

it('never falls back to plain HTTP', async () => {
  const { host, requests } = await front();
  await expect(resolve(host, { listed: [], allowed: [host] })).rejects.toMatchObject({
    reason: 'RegistryUnavailable',
  });
  expect(requests).toEqual([]);
});

it('refuses a manifest under a false digest, an endless one, and an image past the limit', async () => {
  const serving = (body: Buffer) =>
    front((_, answer) => answer.writeHead(200, { 'docker-content-digest': arm64.digest }).end(body));
  await expect(resolve((await serving(amd64.manifest)).host)).rejects.toThrow(/does not have the digest/);
  await expect(resolve((await serving(Buffer.alloc(2e6))).host)).rejects.toThrow(/has over \d+ bytes/);
  const image = await resolve(registry.host);
  expect(() => checkedSize(image, 100)).toThrow(expect.objectContaining({ reason: 'ImageTooLarge' }));
});

it('takes no login page for leave to read an image that another has read', async () => {
  const { host } = await front(({ headers, url }, answer) => {
    if (!headers.authorization) return answer.writeHead(401, { 'www-authenticate': 'Basic realm="x"' }).end();
    return headers.authorization !== `Basic ${ENCODED_LOGIN}` && answer.end(`Please sign in to see ${url}`);
  });
  const network = new Network({ allowed: [host], plainHttp: [host], proxy: undefined });
  const resolver = new Resolver(network, { ttl: 1, retryAfter: 1 });
  const wanted = {
    reference: parseReference(`${host}/team/app@${amd64.digest}`),
    running: undefined,
    platform: 'linux/amd64',
  };
  const resolveAs = (login: typeof LOGIN) => resolver.resolve(wanted, async () => [login]);
  expect((await resolveAs(LOGIN)).manifest.digest).toBe(amd64.digest);
  await expect(resolveAs({ ...LOGIN, password: 'wrong' })).rejects.toMatchObject({ reason: 'InvalidImage' });
});

it('holds a config to its own size, though a layer has the same digest', async () => {
  const image = await resolve(registry.host);
  const [layer] = image.manifest.layers;
  const manifest = { ...image.manifest, config: { ...layer, size: 10 } };
  await expect(download({ ...image, manifest })).rejects.toMatchObject({ reason: 'InvalidImage' });
});

it('looks under the other name when a registry answers 401 for a missing repository', async () => {
  const { host } = await front(
    ({ url }, answer) =>
      url!.includes('/team/') && answer.writeHead(401, { 'www-authenticate': 'Basic' }).end(),
  );
  await registry.push('renamed', arm64);
  const found = await resolve(host, { imageId: `${host}/renamed@${arm64.digest}` });
  expect(found.manifest.digest).toBe(arm64.digest);
  await expect(resolve(host)).rejects.toThrow(/It does not exist, or no login was accepted/);
});

it('does without HEAD where a registry has none', async () => {
  const { host } = await front(({ method }, answer) => method === 'HEAD' && answer.writeHead(405).end());
  expect((await resolve(host)).manifest.digest).toBe(amd64.digest);
});

it("answers a challenge after a redirect, though not with the operator's login", async () => {
  const tokens = await front((_, answer) => answer.end('{"token":"moved"}'));
  const challenge = {
    'www-authenticate': `Bearer realm="http://${tokens.host}/",scope="repository:moved:pull"`,
  };
  const moved = await front(
    ({ headers }, answer) =>
      headers.authorization !== 'Bearer moved' && answer.writeHead(401, challenge).end(),
  );
  const { host, requests } = await front(({ url }, answer) =>
    answer.writeHead(307, { location: `http://${moved.host}${url}` }).end(),
  );
  const listed = [host, moved.host, tokens.host];
  await download(await resolve(host, { listed }));
  await resolve(host, { listed, login: { ...LOGIN, isOperators: true } });
  const line = 'GET /?scope=repository%3Amoved%3Apull';
  expect(tokens.requests).toEqual([{ line, authorization: `Basic ${ENCODED_LOGIN}` }, { line }]);
  expect(requests.filter(({ authorization }) => authorization)).toEqual([]);
});

it("trades a helper's identity token for an access token", async () => {
  const tokens = await front(async (asked, answer) => {
    const form = new URLSearchParams(await text(asked));
    return answer.end(
      JSON.stringify({ access_token: `${form.get('grant_type')}-${form.get('refresh_token')}` }),
    );
  });
  const challenge = { 'www-authenticate': `Bearer realm="http://${tokens.host}/"` };
  const { host } = await front(
    ({ headers }, answer) =>
      headers.authorization !== 'Bearer refresh_token-id' && answer.writeHead(401, challenge).end(),
  );
  const login = { username: '<token>', password: 'id' };
  expect((await resolve(host, { listed: [host, tokens.host], login })).index).toBe(index.digest);
});
