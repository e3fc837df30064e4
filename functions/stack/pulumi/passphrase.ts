// Encrypts as Pulumi's passphrase provider does. The CLI takes one secret a call unless they are in its arguments,
// and derives the key anew each time, which costs half a second.
import { createCipheriv, pbkdf2, randomBytes } from 'node:crypto';
import { promisify } from 'node:util';

const ROUNDS = 1_000_000;
const SALT = /^v1:([^:]+):(v1:([^:]+):[^:]+)$/;

function seal(key: Buffer, text: string, nonce = randomBytes(12)): string {
  const cipher = createCipheriv('aes-256-gcm', key, nonce);
  const sealed = Buffer.concat([cipher.update(text), cipher.final(), cipher.getAuthTag()]);
  return `v1:${nonce.toString('base64')}:${sealed.toString('base64')}`;
}

/** Undefined unless it reproduces the sample that Pulumi keeps with the salt, which proves both key and format. */
export async function passphraseCipher(
  passphrase: string | undefined,
  encryptionSalt: string | null | undefined,
): Promise<((secret: string) => string) | undefined> {
  const [, salt, sample, nonce = ''] = SALT.exec(encryptionSalt ?? '') ?? [];
  const sampleNonce = Buffer.from(nonce, 'base64');
  if (passphrase === undefined || !salt || sampleNonce.length !== 12) return undefined;
  const key = await promisify(pbkdf2)(passphrase, Buffer.from(salt, 'base64'), ROUNDS, 32, 'sha256');
  return seal(key, 'pulumi', sampleNonce) === sample ? (secret) => seal(key, secret) : undefined;
}
