// Prepares the checkout in the current directory for a release: tsx .ci/release.ts TAG OWNER/REPOSITORY DIRECTORY
//
// It makes the repository's image the chart's default, in place, so that the chart inside the npm package has it too.
// It writes chart/longshore-VERSION.tgz and notes.md to the directory, and prints the names to push as a step's outputs.
import { execFileSync } from 'node:child_process';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { parse, parseDocument } from 'yaml';

const CHART = 'infra/deploy/chart';
/** A semantic version without build metadata, since an image's tag cannot hold a `+`. */
const TAG = /^v(\d+\.\d+\.\d+(-[\dA-Za-z.-]+)?)$/;
/** A part of an image's name. GitHub allows more in a repository's, such as a dot at its start. */
const NAME_PART = /^[a-z\d]+(?:(?:[._]|__|-+)[a-z\d]+)*$/;

function fail(message: string): never {
  console.error(`error: ${message}`);
  process.exit(1);
}

const [tag = '', repository = '', directory] = process.argv.slice(2);
if (!directory) fail('give a tag, OWNER/REPOSITORY and a directory');
const [, version, prerelease] = TAG.exec(tag) ?? fail(`the tag ${tag} is not like v1.2.3 or v1.2.3-rc.1`);
const chart = parse(readFileSync(join(CHART, 'Chart.yaml'), 'utf8')) as Record<string, string>;
const versions = {
  'version in package.json': (JSON.parse(readFileSync('package.json', 'utf8')) as { version: string })
    .version,
  'version in Chart.yaml': chart.version,
  'appVersion in Chart.yaml': chart.appVersion,
};
const others = Object.entries(versions).filter(([, each]) => each !== version);
if (others.length > 0)
  fail(`the tag ${tag} differs from ${others.map(([place, each]) => `${place} (${each})`).join(', ')}`);
const path = repository.toLowerCase();
if (!path.split('/').every((part) => NAME_PART.test(part))) fail(`an image cannot have the name ${path}`);

const name = `ghcr.io/${path}`;
const valuesFile = join(CHART, 'values.yaml');
const text = readFileSync(valuesFile, 'utf8');
// The comment above the image tells a checkout's user to build one.
const values = parseDocument(text.replace(/(^#.*\n)+(?=image:)/m, '# The image of this release.\n'));
values.setIn(['image', 'repository'], name);
writeFileSync(valuesFile, values.toString({ lineWidth: 0, flowCollectionPadding: false }));
execFileSync('helm', ['package', CHART, '--destination', join(directory, 'chart')], {
  stdio: ['ignore', 2, 2],
});

const outputs = {
  image: `${name}:${version}`,
  'tools-image': `${name}:${version}-tools`,
  // Helm adds the chart's name. Beside the image, a repository named longshore would give both one address.
  charts: `oci://${name}/charts`,
  prerelease: prerelease !== undefined,
};
writeFileSync(
  join(directory, 'notes.md'),
  `\`\`\`sh
npm install --global ./longshore-${version}.tgz
helm install longshore ${outputs.charts}/${chart.name} --version ${version} --namespace longshore-system --create-namespace
\`\`\`

The images are \`${outputs.image}\` and \`${outputs['tools-image']}\`. Before an upgrade, read the
[changelog](https://github.com/${repository}/blob/${tag}/CHANGELOG.md).
`,
);
for (const [key, value] of Object.entries(outputs)) console.log(`${key}=${value}`);
