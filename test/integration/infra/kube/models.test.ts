// `@kubernetes/client-node` gives the models their types. Loading it would cost each role 0.75 s and 65 MB.
import { readFile, writeFile } from 'node:fs/promises';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { afterAll, afterEach, beforeAll, expect, test } from 'vitest';
import { runCli } from '../../../support/cli-process.ts';
import { type Harness, startHarness } from '../../../support/harness.ts';
import { unique } from '../../../support/kube-harness.ts';
import note from '../../../support/note-function.ts';
import { NOTE_FUNCTION, notesIn } from '../../../support/notes.ts';

const LIBRARY = '/@kubernetes/client-node/';

/** At its exit, the process writes down every script that V8 has compiled, whether imported or required. */
const RECORDER = `
  process.on('exit', () => {
    const session = new (require('node:inspector').Session)();
    const urls = [];
    session.connect();
    session.on('Debugger.scriptParsed', ({ params }) => urls.push(params.url));
    session.post('Debugger.enable');
    session.disconnect();
    require('node:fs').writeFileSync(__filename + '.json', JSON.stringify(urls));
  });`;

let harness: Harness;
beforeAll(async () => void (harness = await startHarness()));
afterEach(() => harness.reset());
afterAll(() => harness.stop());

async function recorder() {
  const file = join(harness.plane.directory, `${unique('recorder')}.cjs`);
  await writeFile(file, RECORDER);
  return {
    option: `--require ${JSON.stringify(file)}`,
    async loaded(part: string): Promise<string[]> {
      return JSON.parse(await readFile(`${file}.json`, 'utf8')).filter((url: string) => url.includes(part));
    },
  };
}

test.each([[['run']], [['watch', 'work', 'serve']]])(
  '%j reconciles without loading the library',
  async (roles) => {
    const namespace = unique('space');
    const app = await harness.install([note], { namespaces: [namespace] });
    const processes = await Promise.all(
      roles.map(async (role) => {
        const { option, loaded } = await recorder();
        return {
          loaded,
          child: app.spawn([role], {
            LONGSHORE_FUNCTIONS: NOTE_FUNCTION,
            LONGSHORE_API_TOKEN: 'a'.repeat(32),
            NODE_OPTIONS: option,
          }),
        };
      }),
    );
    await notesIn(harness.admin, namespace).converge('a', 'text');
    for (const { child, loaded } of processes) {
      await child.ready();
      expect(await child.stop()).toBe(0);
      expect(await loaded('/worker/cli/main.js')).toHaveLength(1);
      expect(await loaded(LIBRARY)).toEqual([]);
    }
  },
);

test('the recorder sees the library in a process that does load it', async () => {
  const { option, loaded } = await recorder();
  const library = pathToFileURL(createRequire(import.meta.url).resolve('@kubernetes/client-node'));
  await runCli(['--version'], { env: { NODE_OPTIONS: `${option} --import ${library}` } });
  expect(await loaded(LIBRARY)).not.toEqual([]);
});
