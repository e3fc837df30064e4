/**
 * The last step of compiling: copies the Kubernetes client's model types into dist/. Nothing else of the client is
 * used, so users are spared it and its dependencies.
 */
import { readFileSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { dirname, join } from 'node:path';

const require = createRequire(import.meta.url);
const manifest = require.resolve('@kubernetes/client-node/package.json');
const { name, version, license } = require(manifest) as Record<string, string>;
const models = join(dirname(manifest), 'dist/gen/models');

const PREAMBLE = `// The model types of ${name} ${version}, by the Kubernetes authors, under ${license}.
// Changed: joined into one file, without their static members.
export type IntOrString = number | string;
export type V1MicroTime = Date;
`;

function declarationsIn(file: string): string {
  return readFileSync(join(models, `${file}.d.ts`), 'utf8')
    .replace(/^\/\*\*\n \* Kubernetes\n.*?\*\/\n/s, '')
    .replace(/^import .*\n/gm, '')
    .replace(/^ {4}static readonly discriminator.*?^ {4}constructor\(\);\n/ms, '');
}

const files = readFileSync(join(models, 'all.d.ts'), 'utf8').match(/\w+(?=\.js')/g) ?? [];
writeFileSync(join(import.meta.dirname, 'client-models.d.ts'), PREAMBLE + files.map(declarationsIn).join(''));
