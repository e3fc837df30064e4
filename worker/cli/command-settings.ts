// What each command reads. They stand apart from the commands, so that `--help` loads none of those.
// `REDIS` is in no table here: `readRedisSettings` reads it as a whole.
import { API } from '../manager/settings/api.ts';
import { FLEET, RBAC_TARGET } from '../manager/settings/fleet.ts';
import {
  CLUSTER,
  DRAIN,
  FUNCTIONS,
  IDENTITY,
  LISTENER,
  LOG,
  OUTPUT,
  POOL,
  WATCHER,
} from '../manager/settings/settings.ts';
import { CERTIFICATE_SOURCE, WEBHOOK_ADDRESS, WEBHOOKS } from '../manager/settings/webhooks.ts';

const INSTALLATION = { ...FUNCTIONS, ...CLUSTER, ...FLEET };

export const RUN = { ...INSTALLATION, ...WATCHER, ...POOL, ...WEBHOOKS, ...LISTENER, ...API, ...LOG };
export const WATCH = { ...INSTALLATION, ...WATCHER, ...LISTENER, ...LOG };
export const WORK = { ...INSTALLATION, ...POOL, ...DRAIN, ...LISTENER, ...LOG };
export const SERVE = { ...INSTALLATION, ...WEBHOOKS, ...LISTENER, ...API, ...LOG };
export const PLAN = { ...INSTALLATION, ...OUTPUT, ...LOG };

/** For `manifests crds` and `manifests webhooks`. */
export const REGISTRATION = { ...FUNCTIONS, ...WEBHOOK_ADDRESS, ...CERTIFICATE_SOURCE, ...IDENTITY };

/** For `manifests rbac`. */
export const PERMISSIONS = {
  ...FUNCTIONS,
  ...RBAC_TARGET,
  ...FLEET,
  webhookCertDir: CERTIFICATE_SOURCE.webhookCertDir,
};
