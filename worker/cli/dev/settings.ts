import { commaList } from '../parsers.ts';
import type { SettingTable } from '../setting.ts';
import { FUNCTIONS, LISTENER, LOG, POOL, WATCHER } from '../settings.ts';

export const DEV = {
  ...FUNCTIONS,
  examples: {
    flag: '--examples <list>',
    variable: 'LONGSHORE_EXAMPLES',
    help: 'comma list of YAML or JSON files to apply, or directories of them',
    parse: (text) => commaList(text, 'path'),
  },
  ...WATCHER,
  ...POOL,
  // Every reload waits for it.
  shutdownGrace: { ...POOL.shutdownGrace, default: '1s' },
  ...LISTENER,
  ...LOG,
} satisfies SettingTable;
