import { ConfigMap } from 'longshore';
import { expect } from 'vitest';
import type { Admin } from './admin.ts';
import { compiled } from './compiled-functions.ts';
import { Note } from './note-function.ts';

export const NOTE_FUNCTION = compiled('note-function');

/** The Notes of one namespace, and what the function of note-function.ts has made of them. */
export function notesIn(admin: Admin, namespace: string) {
  const write = (name: string, text: string, spec: object = {}) =>
    admin.apply(Note.of({ metadata: { namespace, name }, spec: { text, ...spec } }));
  const copyOf = async (name: string) => (await admin.get(ConfigMap, `${namespace}/${name}`))?.data.text;
  return {
    write,
    copyOf,
    /** Writes a Note and waits for its copy. */
    async converge(name: string, text: string) {
      await write(name, text);
      await expect.poll(() => copyOf(name)).toBe(text);
    },
  };
}
