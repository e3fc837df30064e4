/** Names the backend locks whose holders a person knows to be gone. */
export const UNLOCK_ANNOTATION = 'longshore.dev/unlock';

/** Names the pending operations that a person wants cleared. */
export const CLEAR_PENDING_ANNOTATION = 'longshore.dev/clear-pending-operations';
