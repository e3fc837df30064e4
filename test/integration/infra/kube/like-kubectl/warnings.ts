// The API server's `Warning` headers reach the user.
import { expect, onTestFinished, test, vi } from 'vitest';
import { runCli } from '../../../../support/cli-process.ts';
import { typeOf } from '../../../../support/kube-harness.ts';
import { newProcess, NO_CA, plane, run, save, yaml } from './rig.ts';

export function warningTests() {
  const warningsIn = (stderr: string) =>
    [...stderr.matchAll(/^Warning(?: from main)?: (.*)$/gm)].map(([, text]) => text);

  test("are kubectl's, each once, over both versions of HTTP and from any client", async () => {
    const body = {
      apiVersion: 'v1',
      kind: 'Endpoints',
      metadata: { generateName: 'w-' },
      'a, "b" \\ é': 1,
      c: 2,
    };
    const file = save(
      yaml(
        { server: plane.server, ...NO_CA, 'certificate-authority': plane.caFile },
        { token: plane.adminToken },
      ),
    );
    const args = [
      '--kubeconfig',
      file,
      'create',
      '--raw',
      '/api/v1/namespaces/default/endpoints',
      '-f',
      save(JSON.stringify(body)),
    ];
    const expected = warningsIn((await run(plane.kubectl, args)).stderr);
    expect(expected).toHaveLength(3);

    const connect = await newProcess();
    const printed = vi.spyOn(process.stderr, 'write').mockReturnValue(true);
    onTestFinished(() => printed.mockRestore());
    const target = { type: { ...typeOf('v1', 'Endpoints'), plural: 'endpoints' }, namespace: 'default' };
    const counts = [];
    for (const client of [await connect(file), await connect(file)]) {
      await client.request({ ...target, method: 'GET' });
      // The first GET draws the deprecation, and the second client adds nothing to the first one's three.
      counts.push(printed.mock.calls.length);
      await client.request({ ...target, method: 'POST', body });
    }
    expect(counts).toEqual([1, 3]);
    expect(warningsIn(printed.mock.calls.join('\n')).sort()).toEqual(expected.sort());
  });

  test('a command that has a log puts them there', async () => {
    const source = `import { defineController, defineKind } from 'longshore';
      const kind = defineKind({ group: '', version: 'v1', kind: 'Endpoints', plural: 'endpoints', namespaced: true });
      export default defineController({ name: 'old', for: kind, reconcile() {} });`;
    const { code, logs, stderr } = await runCli([
      'plan',
      '--functions',
      save(source, 'old.mjs'),
      '--kubeconfig',
      plane.kubeconfig,
    ]);
    expect(code, stderr).toBe(0);
    expect(logs.filter(({ level }) => level === 'warn')).toMatchObject([
      {
        cluster: 'sandbox',
        warning: expect.stringContaining('Endpoints is deprecated'),
        request: 'GET /api/v1/endpoints',
      },
    ]);
  });
}
