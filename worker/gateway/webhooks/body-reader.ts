import type { Request, Response } from 'express';
import { awaitsClient } from '../connection-limit.ts';
import { Refusal } from './review.ts';

/** A chunk takes this much beside its bytes, of which it may have only one. */
const CHUNK_OVERHEAD = 512;

interface Holding {
  bytes: number;
  /** Frees the bytes. */
  evict(): void;
}

/**
 * Reads request bodies within one budget. A body counts from its first byte until its answer has left. When the budget
 * is spent, the oldest exchanges that await their clients make room: a real review arrives in a moment, so those are
 * the slow ones. Where none does, the request that needs the room is itself refused.
 */
export class BodyReader {
  readonly #budget: number;
  /** The oldest is first. */
  readonly #holdings = new Map<Response, Holding>();
  #bytes = 0;

  constructor(budget: number) {
    this.#budget = budget;
  }

  /** Rejects with a `Refusal`. What arrives after that is dropped, so that the client gets to read the answer. */
  read(request: Request, response: Response, mostBytes: number): Promise<Buffer> {
    const tooLarge = (): Refusal => new Refusal(413, `The request is larger than ${mostBytes / 2 ** 20} MiB`);
    return new Promise((resolve, reject) => {
      if (Number(request.get('content-length')) > mostBytes) throw tooLarge();
      if (!request.is('application/json') || (request.get('content-encoding') ?? 'identity') !== 'identity')
        throw new Refusal(415, 'A review must be a body of type application/json, and not compressed');
      const chunks: Buffer[] = [];
      let length = 0;
      const refuse = (refusal: Refusal): void => {
        request.off('data', take).off('end', end);
        chunks.length = 0;
        this.#release(response);
        reject(refusal);
      };
      const holding: Holding = {
        bytes: 0,
        evict: () => {
          if (response.writableEnded) response.destroy();
          refuse(new Refusal(429, 'The webhook holds too many bytes of other requests; try again'));
        },
      };
      const take = (chunk: Buffer): void => {
        chunks.push(chunk);
        length += chunk.length;
        if (length > mostBytes) refuse(tooLarge());
        else this.#charge(holding, chunk.length + CHUNK_OVERHEAD);
      };
      const end = (): void => resolve(Buffer.concat(chunks.splice(0)));
      this.#holdings.set(response, holding);
      request.on('data', take).once('end', end);
      response.once('close', () => {
        this.#release(response);
        if (!request.complete) refuse(new Refusal(400, 'The request was cut short'));
      });
    });
  }

  #charge(holding: Holding, bytes: number): void {
    holding.bytes += bytes;
    this.#bytes += bytes;
    for (const [response, other] of this.#holdings) {
      if (this.#bytes <= this.#budget) return;
      if (other === holding || (other.bytes > 0 && awaitsClient(response))) other.evict();
    }
  }

  #release(response: Response): void {
    this.#bytes -= this.#holdings.get(response)?.bytes ?? 0;
    this.#holdings.delete(response);
  }
}
