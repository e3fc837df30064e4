import { describe, expect, it } from 'vitest';
import { tokenExpiry } from '../../../infra/kube/stored-credential.ts';
import { issue } from '../../../worker/gateway/certificates/self-signed.ts';
import { checkExpiry } from '../../../worker/tools/doctor/checks.ts';
import { expiriesOf } from '../../../worker/tools/onboarding/credentials.ts';

const DAY = 86_400_000;
const jwt = (claims: unknown) => `head.${Buffer.from(JSON.stringify(claims)).toString('base64url')}.tail`;

describe('expiry', () => {
  it.each([
    [jwt({ exp: 1_800_000_000 }), 1_800_000_000_000],
    [jwt({}), undefined],
    [jwt(null), undefined],
    [jwt({ exp: 1e300 }), undefined],
    ['opaque', undefined],
  ])('of the token %s is %s', (token, at) => {
    expect(tokenExpiry(token)).toBe(at);
  });

  it("is a client certificate's own, and that of the CA which lasts longest", async () => {
    const [brief, lasting] = await Promise.all([issue(['a'], 2 * DAY), issue(['a'], 50 * DAY)]);
    const expiries = await expiriesOf({
      name: 'east',
      server: 'https://127.0.0.1',
      login: { type: 'none' },
      ca: { data: brief.ca + lasting.ca },
      clientCertificate: { cert: { data: brief.cert }, key: { data: brief.key } },
    });
    expect(expiries.map((expiry) => checkExpiry(expiry, 30 * DAY, 'Renew it'))).toMatchObject([
      { status: 'warning', message: expect.stringContaining('client certificate'), fix: 'Renew it' },
      { status: 'ok', message: expect.stringMatching(/CA certificate .* in 50 days/) },
    ]);
  });

  it('is an error once it has passed', () => {
    expect(checkExpiry({ what: 'token', at: 0 }, 0, 'Renew it')).toMatchObject({
      status: 'error',
      message: 'The token expired on 1970-01-01T00:00:00Z',
    });
  });
});
