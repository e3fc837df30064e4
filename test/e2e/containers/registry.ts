// Runs on a host, with the arguments HOST:PORT FOLDER, and is a registry that needs a login. It has the image shop/web:1
// and Trivy's database as trivy-db:2. While FOLDER/hold exists, a pod that asks for that image's layer gets no
// answer, and FOLDER/held is written. Once it listens, FOLDER/digest has the image's digest.
import { existsSync, writeFileSync } from 'node:fs';
import { createServer, request } from 'node:http';
import { join } from 'node:path';
import { alpineImage, databaseArtifact, sha256 } from '../../functions/vulnerabilities/images.ts';
import { startRegistry } from '../../functions/vulnerabilities/registry-server.ts';
import { databaseFiles } from '../../functions/vulnerabilities/trivy-database.ts';

const [address, folder] = process.argv.slice(2);
const [hostname, port] = address.split(':');

const image = alpineImage(
  { musl: '1.2.4-r0', zlib: '1.3.1-r0' },
  { 'app/.env': `TOKEN=ghp_${'a1B2'.repeat(9)}\n` },
);
const advisories = [
  { id: 'CVE-2024-0001', name: 'musl', fixed: '1.2.5-r0', severity: 'HIGH' },
  { id: 'CVE-2024-0002', name: 'zlib', fixed: '1.3.1-r0', severity: 'CRITICAL' },
];
const [now, tomorrow] = [0, 86_400_000].map((offset) => new Date(Date.now() + offset).toISOString());
const registry = await startRegistry(folder);
await registry.push('shop/web', image);
await registry.push('trivy-db', databaseArtifact('db', databaseFiles(advisories, now, tomorrow)), '2');

createServer((asked, answer) => {
  const { method, url, headers, socket } = asked;
  const isScan =
    socket.remoteAddress !== hostname && method === 'GET' && url!.endsWith(sha256(image.blobs[1]));
  if (isScan && existsSync(join(folder, 'hold'))) return writeFileSync(join(folder, 'held'), '');
  request(`http://${registry.host}${url}`, { method, headers }, (got) =>
    got.pipe(answer.writeHead(got.statusCode!, got.headers)),
  ).end();
}).listen(Number(port), hostname, () => writeFileSync(join(folder, 'digest'), image.digest));
