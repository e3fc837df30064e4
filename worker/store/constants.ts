// The values that TypeScript and Lua both need. Every export of this module is also a local in each script, under the
// same name, so export only numbers and ASCII strings.

/** The version of the layout in docs/reference/redis-layout.md, and the one that a watcher takes over. */
export const LAYOUT_VERSION = 2;
export const OLD_LAYOUT_VERSION = 1;

/** How long a key's lock or a lease lasts without renewal, and how long nobody reconciles after Redis loses data. */
export const LOCK_MS = 3000;

/** A watcher with peers that has had no heartbeat for this long loses its assignments to them. */
export const WATCHER_LIFE_MS = 900;

/** The most JSON that one script reads or writes, unless a single object is larger. */
export const BATCH_BYTES = 2 ** 20;

/** A cluster's activity is counted in steps of this length, and an hour of them is kept. */
export const STEP_MS = 10_000;
export const KEPT_STEPS = 360;

/** The name of the mirror's index of objects by state. No function's index can have it. */
export const STATE_INDEX = '_state';

/** Starts the id of the assignment to make a controller's resyncs. The controller's name follows. */
export const RESYNC_ASSIGNMENT = 'resync:';

/** Stands for all clusters in a wake-up. No member has this id. */
export const EVERY_CLUSTER = '*';

/** These start the messages of the two errors that scripts raise. */
export const SUPERSEDED = 'SUPERSEDED ';
export const OTHER_LAYOUT = 'LAYOUT Redis holds data in layout ';
