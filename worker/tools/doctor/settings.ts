import { API } from '../../manager/settings/api.ts';
import { FLEET } from '../../manager/settings/fleet.ts';
import { boolean, duration } from '../../manager/settings/parsers.ts';
import type { SettingTable } from '../../manager/settings/setting.ts';
import { CLUSTER, FUNCTIONS, TABLE_OUTPUT } from '../../manager/settings/settings.ts';
import { CERTIFICATE_SOURCE } from '../../manager/settings/webhooks.ts';

export const DOCTOR = {
  timeout: {
    flag: '--timeout <duration>',
    variable: 'LONGSHORE_DOCTOR_TIMEOUT',
    help: 'how long to wait for Redis and the hub, and then for the clusters',
    default: '15s',
    parse: duration('100ms'),
  },
  expiryWarning: {
    flag: '--expiry-warning <duration>',
    variable: 'LONGSHORE_DOCTOR_EXPIRY_WARNING',
    help: 'warn of a token or certificate that expires within this time',
    default: '720h',
    parse: duration('0', '87600h'),
  },
  strict: {
    flag: '--strict',
    variable: 'LONGSHORE_DOCTOR_STRICT',
    help: 'exit with 1 for a warning too',
    parse: boolean,
  },
  ...TABLE_OUTPUT,
  ...FUNCTIONS,
  ...CLUSTER,
  ...FLEET,
  webhookCertDir: CERTIFICATE_SOURCE.webhookCertDir,
  tlsCertFile: API.tlsCertFile,
} satisfies SettingTable;
