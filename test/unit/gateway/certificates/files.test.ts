import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { webhooks as printWebhooks } from '../../../../worker/cli/commands/manifests.ts';
import { issue } from '../../../../worker/gateway/certificates/self-signed.ts';

test('a certificate directory that gives no caBundle is refused', async () => {
  const directory = await mkdtemp(join(tmpdir(), 'longshore-tls-'));
  onTestFinished(() => rm(directory, { recursive: true }));
  const print = (webhookCertDir: string) =>
    printWebhooks({ webhookUrl: 'https://127.0.0.1', webhookCertDir });
  await expect(print(join(directory, 'typo'))).rejects.toThrow('typo has no ca.crt, and no tls.crt: ENOENT');
  const expired = await issue(['127.0.0.1'], -1000);
  await writeFile(join(directory, 'tls.crt'), expired.cert);
  await expect(print(directory)).rejects.toThrow('tls.crt is not from a public CA');
  await writeFile(join(directory, 'ca.crt'), expired.ca);
  await expect(print(directory)).rejects.toThrow('ca.crt has expired');
});
