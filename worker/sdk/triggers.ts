// What runs a controller from outside the cluster: a schedule, or a signed HTTP request. Like a watch, each names keys
// with a `map`. define-controller.ts checks them.
import type { Reader } from './context.ts';
import type { ObjectKey } from './kind.ts';

/** The ConfigMap in the system namespace that records which times have finished. */
export const SCHEDULE_RECORD_NAME = 'longshore-schedules';

/** Made by `onSchedule`. */
export interface ScheduleTrigger {
  readonly schedule: string;
  /** An IANA name, such as `Europe/Berlin`. Default: `UTC`. */
  timeZone?: string;
  /**
   * Names the keys to run for a time of the schedule. It runs in the watcher, and is called again if it throws or takes
   * over 10 s. A controller without `for` may leave it out, and then has one key, named as the controller is.
   */
  map?(time: Date, mirror: Reader): ObjectKey[] | Promise<ObjectKey[]>;
}

/** A request whose body is signed. The signature does not cover the headers. */
export interface SignedRequest {
  body: string;
  /** By lower-case name, without the signature. */
  headers: Readonly<Record<string, string | undefined>>;
}

/** Where and how a sender writes the HMAC of the body. It may put the algorithm's name and `=` in front. */
export interface SignatureOptions {
  /** Default: `X-Hub-Signature-256`. */
  header?: string;
  /** Default: `sha256`. */
  algorithm?: 'sha1' | 'sha256' | 'sha512';
  /** Default: `hex`. */
  encoding?: 'hex' | 'base64';
}

/** Made by `onRequest`. */
export interface RequestTrigger {
  readonly request: string;
  /** Where the gateway finds the key of the HMAC: in a variable, or in a file that it reads for each request. */
  secret: { env: string } | { file: string };
  /** Default: as GitHub signs. */
  signature?: SignatureOptions;
  /** The largest body. Default: 1 MiB. At most 25 MiB. */
  maxBytes?: number;
  /**
   * Names the keys to run. It runs in the gateway, once for each cluster in which the controller runs, and
   * `mirror.cluster` says which. It has 5 s, and cannot read live.
   */
  map(request: SignedRequest, mirror: Reader): ObjectKey[] | Promise<ObjectKey[]>;
}

export type Trigger = ScheduleTrigger | RequestTrigger;

/** An entry of `triggers` that runs keys at the times of a cron expression or an interval, as `parseSchedule` reads it. */
export function onSchedule(schedule: string, options?: Omit<ScheduleTrigger, 'schedule'>): ScheduleTrigger {
  return { ...options, schedule };
}

/** An entry of `triggers` that runs keys for a signed POST to `/triggers/CONTROLLER/NAME` on the gateway. */
export function onRequest(name: string, options: Omit<RequestTrigger, 'request'>): RequestTrigger {
  return { ...options, request: name };
}
