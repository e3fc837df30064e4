import { rm } from 'node:fs/promises';
import { fileURLToPath } from 'node:url';
import ts from 'typescript';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { writeExamples } from '../../support/doc-examples.ts';

const pathOf = (relative: string) => fileURLToPath(new URL(relative, import.meta.url));
const root = pathOf('../../..');
let examples: Awaited<ReturnType<typeof writeExamples>>;
let program: ts.Program;

beforeAll(async () => {
  const pages = [
    'start/from-controller-runtime',
    'controllers/sdk',
    'controllers/other-objects',
    'controllers/examples',
    'controllers/triggers',
    'controllers/metrics',
    'controllers/sharing',
    'controllers/cross-cluster',
    'controllers/findings',
    'controllers/certificates',
    'functions/config-audit',
  ].map((page) => new URL(`../../../docs/${page}.md`, import.meta.url));
  examples = await writeExamples(...pages);
  const { config } = ts.readConfigFile(`${root}/tsconfig.json`, ts.sys.readFile);
  const { options } = ts.parseJsonConfigFileContent(config, ts.sys, root, undefined, `${root}/tsconfig.json`);
  // As tsc does, this leaves the comments of the libraries' declarations unparsed.
  const host = {
    ...ts.createCompilerHost(options),
    jsDocParsingMode: ts.JSDocParsingMode.ParseForTypeErrors,
  };
  program = ts.createProgram(
    [...examples.files, pathOf('type-flow.ts'), pathOf('../../examples/cron-job.ts')],
    { ...options, rootDir: '/' },
    host,
  );
});
afterAll(() => rm(examples.directory, { recursive: true }));

function errorsIn(file: string): string {
  const diagnostics = ts.getPreEmitDiagnostics(program, program.getSourceFile(file));
  return ts.formatDiagnostics(diagnostics, ts.createCompilerHost({}));
}

test('types flow from a kind to its callbacks', () => {
  expect(errorsIn(pathOf('type-flow.ts'))).toBe('');
});

test('the examples of the SDK pages compile', () => {
  expect(examples.files.length).toBeGreaterThan(0);
  expect([...examples.files, pathOf('../../examples/cron-job.ts')].map(errorsIn).join('')).toBe('');
});
