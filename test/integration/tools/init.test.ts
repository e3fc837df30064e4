import {
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  realpathSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, describe, expect, it } from 'vitest';
import { CHECKOUT } from '../../e2e/package/shell.ts';
import { runCli } from '../../support/cli-process.ts';
import { readExamples } from '../../support/doc-examples.ts';
import { readme, writeController } from '../../support/readme.ts';

const root = realpathSync(mkdtempSync(join(tmpdir(), 'init-')));
afterAll(() => rmSync(root, { recursive: true }));

describe('init', () => {
  it('replaces nothing, and writes nothing if it would have to', async () => {
    const project = join(root, 'taken');
    mkdirSync(project);
    writeFileSync(join(project, 'package.json'), 'mine');
    symlinkSync('nowhere', join(project, 'controller.ts'));
    const { code, stderr } = await runCli(['init', '.'], { cwd: project });
    expect([code, stderr]).toEqual([
      1,
      expect.stringContaining('it already has controller.ts, package.json.'),
    ]);
    expect((await runCli(['init', join(project, 'package.json')])).stderr).toContain('a file is in the way');
    expect(readdirSync(project)).toEqual(['controller.ts', 'package.json']);
    expect(readFileSync(join(project, 'package.json'), 'utf8')).toBe('mine');
  });
});

describe('the tutorial', () => {
  const examplesOf = (page: string) => readExamples(new URL(`../../../docs/${page}`, import.meta.url));

  it('starts from the scaffold, which the README shows too', async () => {
    const scaffold = readFileSync(join(CHECKOUT, 'worker/tools/init/template/controller.ts'), 'utf8');
    expect((await examplesOf('start/tutorial.md'))[0]!.code).toBe(`// controller.ts\n${scaffold}`);
    expect(readme).toContain(`\`\`\`ts\n${scaffold}\`\`\``);
  });

  it("compiles and passes its tests, as do the scaffold and the manual's tests", async () => {
    const { shell, project, test } = await writeController(root);
    // One type check covers the scaffold's files too, under other names.
    const textOf = (name: string) => readFileSync(join(project, name), 'utf8');
    mkdirSync(join(project, 'scaffold'));
    for (const name of ['controller.ts', 'controller.test.ts'])
      writeFileSync(join(project, 'scaffold', name), textOf(name));
    for (const { name, code } of [
      ...(await examplesOf('start/tutorial.md')),
      ...(await examplesOf('controllers/testing.md')),
      ...(await examplesOf('controllers/services.md')),
    ]) {
      writeFileSync(join(project, name), code);
    }
    await shell.run(project, 'npm', 'run', 'typecheck');
    expect(await shell.run(project, 'sh', '-c', test)).toMatch(/ pass 7\n. fail 0\n/);
  });
});
