import { expect, test } from 'vitest';
import { parse } from 'yaml';
import { Program } from '../../../../functions/stack/resources.ts';
import { NAMESPACE, problemOf, type Rig } from './rig.ts';

export function programCases(rig: Rig) {
  const put = (name: string, greeting: string, namespace = NAMESPACE) =>
    rig.admin.apply(Program.of({ metadata: { name, namespace }, program: { outputs: { greeting } } }));
  const idOf = async (name: string, lastUpdate?: object) =>
    (await rig.revision({ programRef: { name } }, {}, { lastUpdate })).id;

  test('becomes a YAML project of the same name, in its own namespace alone', async () => {
    await put('hello', 'yes', 'other');
    expect(await problemOf(idOf('hello'))).toBe('spec.programRef: Program hello does not exist');
    await put('hello', 'yes');
    const text = await rig.fetch({ programRef: { name: 'hello' } });
    expect(parse(text, { version: '1.1' })).toEqual({
      name: 'hello',
      runtime: 'yaml',
      outputs: { greeting: 'yes' },
    });
  });

  test('has a new revision after an edit, and when it is made again with other content', async () => {
    await put('edited', 'one');
    const first = await idOf('edited');
    expect(first).toMatch(/^1@sha256:[\da-f]{12}$/);
    await put('edited', 'two');
    expect(await idOf('edited')).toMatch(/^2@/);
    for (const [greeting, isSame] of [
      ['three', false],
      ['one', true],
    ] as const) {
      await rig.admin.delete(Program, `${NAMESPACE}/edited`);
      await put('edited', greeting);
      expect((await idOf('edited')) === first).toBe(isSame);
    }
  });

  test('keeps the revision that the Pulumi operator recorded, until the Program changes', async () => {
    await put('migrated', 'one');
    const lastResyncTime = new Date().toISOString();
    for (const lastAttemptedCommit of ['1', 'migrated/1']) {
      expect(await idOf('migrated', { lastAttemptedCommit, lastResyncTime })).toBe(lastAttemptedCommit);
    }
    const ofAnEarlierProgram = { lastAttemptedCommit: '1', lastResyncTime: '2020-01-01T00:00:00Z' };
    expect(await idOf('migrated', ofAnEarlierProgram)).toMatch(/^1@/);
    await put('migrated', 'two');
    expect(await idOf('migrated', { lastAttemptedCommit: '1', lastResyncTime })).toMatch(/^2@/);
  });
}
