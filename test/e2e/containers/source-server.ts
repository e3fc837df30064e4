// Runs on a host, with the arguments URL FOLDER USER:PASSWORD, and serves that folder to the pods. /public/ and /private/
// hold git repositories, of which the latter need the login. Any other path is a file.
import { createReadStream } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { pipeline } from 'node:stream';
import { gitBackend } from '../../functions/stack/sources/servers.ts';

const [url, root, login] = process.argv.slice(2);
const { hostname, port } = new URL(url);

createServer((request, response) => {
  const path = request.url!;
  if (path.startsWith('/public/')) gitBackend(root)(request, response);
  else if (path.startsWith('/private/')) gitBackend(root, { logins: [login] })(request, response);
  else pipeline(createReadStream(join(root, path)), response, () => {});
}).listen(Number(port), hostname);
