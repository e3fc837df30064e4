// Connections that do not end at the server, but at a relay that sends each request on, such as a member's agent.
//
// A relay may freeze while it holds a write, so each write says until when it may leave. The two clocks are not
// compared: the time is given as an age of the connection. The relay counts that from before it accepted the
// connection, and the client from after it heard so. Any delay therefore makes a write expire sooner, and never later.

import type { Socket } from 'node:net';

/** Opens a connection on which the relay speaks the negotiated one of `protocols`. `closed` ends the attempt. */
export type Relay = (protocols: string[], closed: AbortSignal) => Promise<Socket>;

/** On a request: the age of its connection, in milliseconds, after which it must not be sent on. */
export const EXPIRY_HEADER = 'longshore-expiry';
/** On a response: the relay did not send the request on, and never will. The value says why. */
export const UNSENT_HEADER = 'longshore-unsent';
/** How long a write is good for if its `beforeSend` does not say. */
export const DEFAULT_VALIDITY_MS = 10_000;
