import { execFileSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { archiveOf } from '../../../support/archives.ts';
import { FLUX_CRD } from '../../../support/flux.ts';
import { writeFiles } from '../../../support/git.ts';
import { until } from '../../../support/until.ts';
import { NAMESPACE, problemOf, type Rig } from './rig.ts';
import { serve } from './servers.ts';

const SOURCE = { apiVersion: 'source.toolkit.fluxcd.io/v1', kind: 'GitRepository' };
const ARCHIVE = archiveOf([{ path: 'infra/Pulumi.yaml', text: 'from Flux' }]);
const digestOf = (algorithm: string, archive: Buffer = ARCHIVE) =>
  `${algorithm}:${createHash(algorithm).update(archive).digest('hex')}`;
const specOf = (name: string) => ({ fluxSource: { sourceRef: { ...SOURCE, name }, dir: 'infra' } });

export function fluxCases(rig: Rig) {
  let [sources, installed] = [0, undefined as Promise<unknown> | undefined];
  async function install() {
    await rig.admin.apply(FLUX_CRD);
    // A worker remembers for a moment that a kind is not served.
    await until(async () => expect(await problemOf(rig.revision(specOf('none')))).toContain('not exist'));
  }
  async function source(artifact?: object, namespace = NAMESPACE) {
    await (installed ??= install());
    const name = `source-${++sources}`;
    const status = artifact && {
      artifact: { revision: 'main@sha1:abc', digest: digestOf('sha256'), ...artifact },
    };
    await until(() => rig.admin.apply({ ...SOURCE, metadata: { name, namespace }, status }));
    return specOf(name);
  }
  async function server(listener: Parameters<typeof serve>[0] = (_, response) => response.end(ARCHIVE)) {
    const { url, close } = await serve(listener);
    onTestFinished(close);
    return `${url}/artifact.tar.gz?grant=private`;
  }

  test('says that a source is missing, with or without the CRDs, or has no artifact', async () => {
    const bucket = { fluxSource: { sourceRef: { ...SOURCE, kind: 'Bucket', name: 'site' } } };
    expect(await problemOf(rig.revision(bucket))).toContain('the cluster does not serve Bucket');
    expect(await problemOf(rig.revision(await source({ url: await server() }, 'other')))).toContain(
      'not exist',
    );
    expect(await problemOf(rig.revision(await source()))).toContain('has no artifact yet');
  });

  test.each([
    { digest: digestOf('sha256') },
    { digest: digestOf('sha512') },
    { digest: undefined, checksum: digestOf('sha256').slice('sha256:'.length) },
  ])('unpacks an artifact that has its digest: %j', async (digest) => {
    let downloads = 0;
    const url = await server((_, response) => response.end(ARCHIVE, () => downloads++));
    const spec = await source({ url, ...digest });
    expect((await rig.revision(spec)).id).toBe('main@sha1:abc');
    expect(downloads).toBe(0);
    expect(await rig.fetch(spec)).toBe('from Flux');
  });

  test.each(['pax', 'ustar'])(
    "keeps long names, and large and empty files, of tar's format %s",
    async (format) => {
      const files = {
        'infra/Pulumi.yaml': 'from tar',
        [`${'d'.repeat(90)}/é ${'f'.repeat(80)}`]: 'long',
        large: 'ab'.repeat(100_000),
        empty: '',
      };
      const directory = join(rig.directory, format);
      writeFiles(directory, files);
      const archive = execFileSync('tar', ['-cz', `--format=${format}`, '-C', directory, '.']);
      const url = await server((_, response) => response.end(archive));
      const spec = await source({ url, digest: digestOf('sha256', archive) });
      const texts = await rig.fetch(spec, {}, (_, root) =>
        Object.keys(files).map((name) => readFileSync(join(root, name), 'utf8')),
      );
      expect(texts).toEqual(Object.values(files));
    },
  );

  test.each([
    [{ digest: `sha256:${'0'.repeat(64)}` }, 'does not have the digest'],
    [{ digest: undefined }, 'must be a sha256, sha384 or sha512 digest'],
    [{ digest: digestOf('sha1') }, 'must be a sha256, sha384 or sha512 digest'],
    [{ url: 'file:///artifact.tar.gz' }, 'status.artifact.url: must be an http'],
    [{ revision: '' }, 'status.artifact.revision'],
  ])('refuses an artifact with %j', async (artifact, message) => {
    expect(await problemOf(rig.fetch(await source({ url: await server(), ...artifact })))).toContain(message);
  });

  test('connects only to allowed hosts, and follows no redirect', async () => {
    let requests = 0;
    const url = await server((_, response) => response.end(ARCHIVE, () => requests++));
    const refused = await problemOf(rig.fetch(await source({ url }), { artifactHosts: ['*'] }));
    expect(refused).toContain('not allowed by LONGSHORE_STACK_ARTIFACT_HOSTS');
    expect(refused).not.toContain('private');
    const moved = await server((_, response) => response.writeHead(302, { location: url }).end());
    expect(await problemOf(rig.fetch(await source({ url: moved })))).toContain('it answered 302');
    expect(requests).toBe(0);
  });

  test('ends a download that is too large, too slow or cut off', async () => {
    const unending = await source({ url: await server((_, response) => response.write(Buffer.alloc(2000))) });
    expect(await problemOf(rig.fetch(unending, { maxBytes: 1000 }))).toContain('MAX_SOURCE_MEGABYTES');
    expect(await problemOf(rig.fetch(unending, { timeout: 100 }))).toContain('it took over 0.1 s');
    const url = await server((_, response) => response.write(ARCHIVE, () => response.destroy()));
    expect(await problemOf(rig.fetch(await source({ url })))).toContain('Cannot download the artifact');
  });
}
