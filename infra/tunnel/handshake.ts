// What comes first on each connection to a gateway, after TLS: the caller sends one line of JSON, and the gateway
// answers with one. A caller proves who it is over a value that only the two ends of this TLS connection know (RFC 5705),
// so no proof can be replayed, or passed on by someone in between.

import { createHmac, createPublicKey, type KeyObject, sign, verify } from 'node:crypto';
import type { Socket } from 'node:net';
import { setImmediate } from 'node:timers/promises';
import type { TLSSocket } from 'node:tls';
import { isMapping, parseJson } from '../primitives/json.ts';

/** Negotiated in TLS between an agent and a gateway. */
export const AGENT_PROTOCOL = 'longshore-agent/1';
/** The name in the gateways' certificate. Their CA signs no other, and with a fixed name their address may change. */
export const GATEWAY_NAME = 'gateway.longshore.invalid';
/** For TLS and the two lines together. */
export const HANDSHAKE_MS = 5000;
/** One answer for all of these, so that a stranger cannot learn which clusters exist. */
export const NOT_ADMITTED =
  'the join token is wrong or has been used, or the cluster was removed or added again';
const MAX_LINE_BYTES = 4096;

export type Message = Record<string, unknown>;

/** The gateway turns a caller away. The message is sent to that caller, who may be a stranger. */
export class Refusal extends Error {
  override readonly name = 'Refusal';
}

/** Never rejects. Wait for it before HTTP/2 takes the socket over: Node aborts the process if a write is under way. */
export async function sendMessage(socket: Socket, message: Message): Promise<void> {
  await new Promise((resolve) => socket.write(`${JSON.stringify(message)}\n`, resolve));
  await setImmediate();
}

/** Leaves whatever follows the line in the socket. To give up, destroy the socket. */
export async function readMessage(socket: Socket): Promise<Message> {
  const line = await new Promise<string>((resolve, reject) => {
    let bytes = Buffer.alloc(0);
    const closed = (): void => reject(socket.errored ?? new Error('the connection closed'));
    function read(): void {
      for (let chunk; (chunk = socket.read() as Buffer | null);) {
        bytes = Buffer.concat([bytes, chunk]);
        const end = bytes.subarray(0, MAX_LINE_BYTES).indexOf('\n');
        if (end < 0 && bytes.length < MAX_LINE_BYTES) continue;
        socket.off('readable', read).off('close', closed);
        if (end < 0) return reject(new Error('the first line is too long'));
        socket.unshift(bytes.subarray(end + 1));
        return resolve(bytes.toString('utf8', 0, end));
      }
    }
    if (socket.destroyed) closed();
    else socket.on('readable', read).once('close', closed);
  });
  // HTTP/2 must not take the socket over from inside its read callback.
  await setImmediate();
  const message = parseJson(line);
  if (!isMapping(message)) throw new Error('the first line is no JSON object');
  return message;
}

/** The caller's side. It throws a `Refusal` with the gateway's reason. */
export async function greet(socket: Socket, hello: Message): Promise<Message> {
  const [answer] = await Promise.all([readMessage(socket), sendMessage(socket, hello)]);
  if (typeof answer.refusal === 'string') throw new Refusal(answer.refusal);
  if (socket.destroyed) throw new Error('the connection closed');
  return answer;
}

/** An agent's proof that it has an Ed25519 key. */
export function signedBy(socket: TLSSocket, key: KeyObject): { publicKey: string; signature: string } {
  const publicKey = createPublicKey(key).export({ format: 'jwk' }).x!;
  return { publicKey, signature: sign(null, bindingOf(socket), key).toString('base64url') };
}

/** The public key that a hello has proved, if any. */
export function signerOf(socket: TLSSocket, { publicKey: x, signature }: Message): string | undefined {
  if (typeof x !== 'string' || !/^[\w-]{43}$/.test(x) || typeof signature !== 'string') return undefined;
  const key = createPublicKey({ format: 'jwk', key: { kty: 'OKP', crv: 'Ed25519', x } });
  return verify(null, bindingOf(socket), key, Buffer.from(signature, 'base64url')) ? x : undefined;
}

/** A process's proof that it has the installation's client key. */
export function proofOf(socket: TLSSocket, clientKey: string): string {
  return createHmac('sha256', clientKey).update(bindingOf(socket)).digest('base64url');
}

function bindingOf(socket: TLSSocket): Buffer {
  return socket.exportKeyingMaterial(32, 'EXPORTER-longshore-tunnel', Buffer.alloc(0));
}
