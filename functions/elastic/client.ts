// Longshore's client of a cluster. It is made from the cluster's objects, so it serves whatever the spec says.
import {
  type Context,
  Pod,
  Secret,
  type ServiceClient,
  ServiceUnavailableError,
  type Stored,
} from 'longshore';
import { OurService } from './kinds.ts';
import { HTTP_PORT, nameOf, partsOf, SCHEME_LABEL } from './names.ts';
import { cleaned, textsOf } from './secrets.ts';
import { OPERATOR } from './users.ts';

export function targetOf({ metadata }: Stored): { name: string; port: number } {
  return { name: nameOf(metadata.name, 'internal-http'), port: HTTP_PORT };
}

export async function connect(es: Stored, ctx: Context): Promise<ServiceClient> {
  const target = targetOf(es);
  const [service, pods, users, published] = await Promise.all([
    ctx.get(OurService, target.name),
    ctx.list(Pod, partsOf(es)),
    ctx.get(Secret, nameOf(es.metadata.name, 'internal-users')),
    ctx.get(Secret, nameOf(es.metadata.name, 'http-certs-public')),
  ]);
  const password = cleaned(textsOf(users)[OPERATOR]);
  const ca = textsOf(published)['ca.crt'];
  if (!password || !ca) {
    const error = new ServiceUnavailableError(
      'Unreachable',
      'the internal password or the published CA is missing',
    );
    return { request: () => Promise.reject(error) };
  }
  const scheme = service?.spec?.selector?.[SCHEME_LABEL] ?? pods[0]?.metadata.labels?.[SCHEME_LABEL];
  return ctx.service({
    ...target,
    // A user's certificate may have any name, and a Pod may still serve the one before it.
    tls: scheme === 'http' ? undefined : { ca, servername: false },
    headers: { authorization: `Basic ${Buffer.from(`${OPERATOR}:${password}`).toString('base64')}` },
  });
}
