// Checks the store's Lua with luacheck, as Lua 5.1 with Redis's globals. Each file is checked together with what it
// includes, as Redis gets it, so a missing include is an undefined name. Some checks follow that luacheck cannot make.
import { spawnSync } from 'node:child_process';
import { mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { findDebianProgram } from '../test/support/debian-programs.ts';
import { sourcesOf } from '../worker/store/script.ts';

const STORE = 'worker/store';
const OPTIONS = [
  '--std',
  'lua51',
  '--no-config',
  '--codes',
  '--formatter',
  'plain',
  '--max-line-length',
  '120',
];
const GLOBALS = [
  'redis.call',
  'redis.pcall',
  'redis.error_reply',
  'redis.sha1hex',
  'cjson.decode',
  'cjson.encode',
];
/** luacheck's codes for a variable or a value that is never used. */
const UNUSED = /^\(W(2\d\d|3[13]1)\)/;

const luacheck = await findDebianProgram('luacheck');
const all = readdirSync(STORE, { recursive: true, encoding: 'utf8' });
const files = all.filter((file) => file.endsWith('.lua'));
const programs = files.map(sourcesOf);
const texts = new Map(programs.flatMap((sources) => [...sources]));
const problems = new Set<string>();

/** The file that a line of a program comes from, and its number there. */
function locate(sources: Map<string, string>, line: number): [file: string, line: number] {
  for (const [file, text] of sources) {
    const length = text.split('\n').length - 1;
    if (line <= length) return [file, line];
    line -= length;
  }
  return [[...sources.keys()].at(-1)!, line];
}

function runLuacheck(): string {
  const directory = mkdtempSync(join(tmpdir(), 'longshore-lua-'));
  try {
    for (const [i, sources] of programs.entries()) {
      writeFileSync(join(directory, `${i}.lua`), [...sources.values()].join(''));
    }
    const args = ['.', ...OPTIONS, '--read-globals', 'KEYS', 'ARGV', ...GLOBALS];
    const { error, status, stdout, stderr } = spawnSync(luacheck.program, args, {
      env: { ...process.env, ...luacheck.env },
      cwd: directory,
      encoding: 'utf8',
      maxBuffer: Infinity,
    });
    if (error) throw new Error(`Cannot run luacheck: ${error.message}`);
    // It exits with 1 for warnings, and with 2 for syntax errors.
    if (status === null || status > 2 || stderr) throw new Error(`luacheck failed: ${stdout}${stderr}`);
    return stdout;
  } finally {
    rmSync(directory, { recursive: true });
  }
}

// A shared name is unused only if it is so in every program that has its file.
const counts = new Map<string, number>();
for (const [, i, at, message] of runLuacheck().matchAll(/(\d+)\.lua:(\d+):\d+: (.*)/g)) {
  const [file, line] = locate(programs[Number(i)]!, Number(at));
  const problem = `${file}:${line}: ${message!.replace(/ on line \d+/, '')}`;
  counts.set(problem, (counts.get(problem) ?? 0) + 1);
  const users = programs.filter((sources) => sources.has(file)).length;
  if (!UNUSED.test(message!) || counts.get(problem) === users) problems.add(problem);
}

// The tables of Redis keys: `laneOf` makes the one that every variable `lane` holds, and so on.
const everything = [...texts.values()].join('');
const tables = ['lane', 'stream', 'findings', 'lease'].map((table) => ({
  use: new RegExp(`\\b${table}(?:Of\\([^()]*\\))?\\.(\\w+)`, 'g'),
  definition: new RegExp(`^local function ${table}Of\\(.*?^end`, 'ms').exec(everything)![0],
}));

for (const [file, text] of texts) {
  for (const [i, line] of text.split('\n').entries()) {
    const code = line.replace(/--.*/, '');
    for (const { use, definition } of tables) {
      for (const [access, field] of code.matchAll(use)) {
        if (!definition.includes(` ${field} = `)) problems.add(`${file}:${i + 1}: ${access} is not defined`);
      }
    }
    const [, names, count] = /([\w., ]+) (?:=|in) take(?:Each)?\((\d+)\)/.exec(code) ?? [];
    if (names && names.split(',').length !== Number(count)) {
      problems.add(`${file}:${i + 1}: the names do not match the ${count} arguments that are taken`);
    }
  }
}

// A script is read on its first use, so a wrong name would otherwise fail only then.
const unused = new Set(files.filter((file) => !file.startsWith('lua/')));
for (const file of all.filter((each) => each.endsWith('.ts'))) {
  const text = readFileSync(join(STORE, file), 'utf8');
  for (const [, part, name] of text.matchAll(/\bscript(?:<.*>)?\(\s*'(\w+)\/([\w-]+)'/g)) {
    const path = `${part}/lua/${name}.lua`;
    if (!texts.has(path)) problems.add(`${file}: there is no ${path}`);
    unused.delete(path);
  }
}
for (const file of unused) problems.add(`${file}: no module declares this script`);

for (const problem of problems) console.error(`${STORE}/${problem}`);
process.exitCode = problems.size > 0 ? 1 : 0;
