import { expect, test } from 'vitest';
import {
  expiryOf,
  hostsOf,
  issueCertificate,
  pairProblem,
  renewCa,
} from '../../../worker/sdk/certificates.ts';
import { handshake, openssl, rsaCa } from '../../support/openssl.ts';

const DAY = 86_400_000;
const leaf = { commonName: 'a, "b"+c', validity: DAY };
const newCa = (validity = 10 * DAY, key?: string) =>
  issueCertificate({ commonName: 'ca', uses: ['ca'], validity, key });
const verify = (cert: string, ca: string, options = '') =>
  openssl(`verify -x509_strict ${options}-CAfile ca cert`, { ca, cert }).trim();

test.each([
  ['its own CA', () => newCa()],
  ['an RSA CA in PKCS#1', () => rsaCa(10)],
  ['a CA on P-384 in SEC 1', () => newCa(10 * DAY, openssl('ecparam -name secp384r1 -genkey'))],
])('%s signs for clients and servers, and either of its periods verifies both', async (_, make) => {
  const ca = await make();
  const renewed = await renewCa(ca, 100 * DAY);
  const hosts = ['db.shop.svc', '*.db.shop.svc', '10.0.0.1', '2001:db8::1'];
  const server = await issueCertificate({ ...leaf, hosts, issuer: ca, validity: 50 * DAY });
  const client = await issueCertificate({ ...leaf, uses: ['client'], issuer: renewed });

  expect(expiryOf(server.cert)).toBe(expiryOf(ca.cert));
  expect(expiryOf(renewed.cert)).toBeGreaterThan(Date.now() + 99 * DAY);
  expect(verify(server.cert, renewed.cert, '-purpose sslserver -verify_ip 2001:db8::1 ')).toBe('cert: OK');
  expect(() => verify(server.cert, ca.cert, '-purpose sslclient ')).toThrow('purpose');
  await handshake({ ...server, ca: ca.cert }, { ...client, ca: renewed.cert, servername: 'a.db.shop.svc' });
  const identity = (cert: string) =>
    openssl('x509 -in cert -noout -subject -pubkey -ext subjectKeyIdentifier', { cert });
  expect(identity(renewed.cert)).toBe(identity(ca.cert));
  expect(hostsOf(server.cert)).toHaveLength(4);
  expect(pairProblem(server, { hosts, trusted: [renewed.cert] })).toBeUndefined();
});

test('a pair is judged by its key, period, names and signer', async () => {
  const [issuer, other] = [await newCa(), await newCa()];
  const pair = await issueCertificate({ ...leaf, hosts: ['a'], issuer });
  const expired = await issueCertificate({ ...leaf, issuer, key: pair.key, validity: -1000 });
  expect(pairProblem({ ...pair, key: other.key })).toBe('tls.key is not the key of tls.crt');
  expect(pairProblem({ ...expired, key: pair.key })).toMatch('tls.crt expired on');
  expect(pairProblem(pair, { hosts: ['a', 'b'] })).toBe('tls.crt is not valid for b');
  const lapsed = await renewCa(issuer, -1000);
  expect(pairProblem(pair, { trusted: [lapsed.cert] })).toMatch('the CA in ca.crt expired on');
  expect(pairProblem(pair, { trusted: [other.cert] })).toBe('no valid certificate in ca.crt signs tls.crt');
});

test('what cannot be issued is refused with its cause', async () => {
  const [issuer, pair] = [await newCa(), await issueCertificate(leaf)];
  for (const [options, message] of [
    [{ hosts: ['bücher.example'] }, 'cannot name "bücher.example"'],
    [{ hosts: [''] }, 'cannot name ""'],
    [{ issuer: pair }, 'not that of a CA'],
    [{ issuer: { ...issuer, key: pair.key } }, 'not the key of'],
    [{ key: openssl('genpkey -algorithm ed25519') }, 'Only an RSA key'],
    [{ validity: undefined }, 'validity must be a number'],
    [{ validity: '1000', issuer }, 'validity must be a number'],
    [{ validity: 10_000 * 365 * DAY }, 'before the year 10000'],
    [{ commonName: undefined }, 'commonName must be text'],
    [{ uses: ['sever'] }, 'uses must be a list of server, client or ca'],
    [{ uses: [] }, 'uses must be a list'],
    [{ uses: ['ca'], pathLength: -1 }, 'pathLength must be a whole number'],
    [{ hosts: 'a' }, 'hosts must be a list'],
    [{ host: 'a' }, 'hosts'],
  ] as const)
    await expect(issueCertificate({ ...leaf, ...options })).rejects.toThrow(message);
});
