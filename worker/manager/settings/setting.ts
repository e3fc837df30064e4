import { messageOf } from '../../../infra/telemetry/message.ts';

export type Env = Record<string, string | undefined>;

/** Values from the command line or from code, by the setting's name. They win over variables. */
export type Given = Record<string, unknown>;

export interface Setting<T = unknown> {
  /** As commander writes it: `--listen <host:port>`. Secrets have none, as every user can read a command line. */
  flag?: string;
  variable: string;
  help: string;
  /** The text that is parsed when nothing is given. */
  default?: string;
  /** Throws an error whose message reads on from the setting's name. */
  parse(text: string): T;
}

export type SettingTable = Record<string, Setting>;

export type Values<Table extends SettingTable> = {
  [Name in keyof Table]:
    ReturnType<Table[Name]['parse']> | (Table[Name] extends { default: string } ? never : undefined);
};

/** The flag and the variable of a setting, for a message. */
export function nameOf({ flag, variable }: Setting): string {
  return flag ? `${/--[\w-]+/.exec(flag)?.[0]} (${variable})` : variable;
}

/** Parses every setting of a table. An empty value counts as unset. */
export function readSettings<Table extends SettingTable>(
  table: Table,
  given: Given,
  env: Env,
): Values<Table> {
  const values = Object.entries(table).map(([name, setting]) => {
    const text = (textOf(given[name]) ?? env[setting.variable]) || setting.default;
    try {
      return [name, text === undefined ? undefined : setting.parse(text)];
    } catch (error) {
      throw new Error(`${nameOf(setting)} ${messageOf(error)}`, { cause: error });
    }
  });
  return Object.fromEntries(values) as Values<Table>;
}

function textOf(value: unknown): string | undefined {
  return (value as string | number | boolean | string[] | undefined)?.toString();
}
