import { type Environment, parseNamed, type Parser } from '../../sdk/parsers.ts';

/** Values from the command line or from code, by the setting's name. They win over variables. */
export type Given = Record<string, unknown>;

export interface Setting<T = unknown> {
  /** As commander writes it: `--listen <host:port>`. Secrets have none, as every user can read a command line. */
  flag?: string;
  variable: string;
  help: string;
  /** The text that is parsed when nothing is given. */
  default?: string;
  parse: Parser<T>;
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

/** Parses every setting of a table. An empty value counts as unset. Text is not trimmed, as it may be a password. */
export function readSettings<Table extends SettingTable>(
  table: Table,
  given: Given,
  env: Environment,
): Values<Table> {
  const values = Object.entries(table).map(([name, setting]) => {
    const text = (textOf(given[name]) ?? env[setting.variable]) || setting.default;
    return [name, text === undefined ? undefined : parseNamed(nameOf(setting), text, setting.parse)];
  });
  return Object.fromEntries(values) as Values<Table>;
}

function textOf(value: unknown): string | undefined {
  return (value as string | number | boolean | string[] | undefined)?.toString();
}
