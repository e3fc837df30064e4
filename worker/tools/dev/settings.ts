import { FLEET } from '../../manager/settings/fleet.ts';
import { commaList, integer } from '../../manager/settings/parsers.ts';
import type { SettingTable } from '../../manager/settings/setting.ts';
import { FUNCTIONS, LISTENER, LOG, POOL, WATCHER } from '../../manager/settings/settings.ts';

export const DEV = {
  ...FUNCTIONS,
  examples: {
    flag: '--examples <list>',
    variable: 'LONGSHORE_EXAMPLES',
    help: 'comma list of YAML or JSON files to apply, or directories of them',
    parse: (text) => commaList(text, 'path'),
  },
  clusters: {
    flag: '--clusters <number>',
    variable: 'LONGSHORE_DEV_CLUSTERS',
    help: 'how many clusters to start, up to 5; the first is the hub',
    default: '1',
    parse: integer(1, 5),
  },
  // Checked here and kept as text, since the settings reach the functions' process as JSON.
  enable: { ...FLEET.enable, parse: (text) => FLEET.enable.parse(text) && text },
  ...WATCHER,
  ...POOL,
  // Every reload waits for it.
  shutdownGrace: { ...POOL.shutdownGrace, default: '1s' },
  ...LISTENER,
  ...LOG,
} satisfies SettingTable;
