export const MASK = '[secret]';

/** Shorter values, such as `1` or `true`, turn up everywhere by chance, and their masks would give them away. */
const SHORTEST_IN_MESSAGE = 4;
const SHORTEST_IN_OUTPUT = 8;
const SHORTEST_LINE = 16;
/** Pulumi prints a backend's URL encoded anew, and any parameter of it may be a credential. */
const STORAGE_URL = /\b((?:s3|gs|azblob|postgres|file):\/\/)([^\s/?]*@)?([^\s?]*)(\?\S*[^\s"',:])?/gi;

/** The passwords and tokens in a URL, both encoded and decoded. */
export function secretsInUrl(text: string | undefined): string[] {
  if (!text || !URL.canParse(text)) return [];
  const { password, searchParams } = new URL(text);
  const inQuery = [...searchParams].filter(([name]) => /password|secret|token|^sig$/i.test(name));
  const decoded = new URLSearchParams(`p=${password.replaceAll('+', '%2B')}`).get('p')!;
  return [password, decoded, ...inQuery.map(([, value]) => value)].filter(Boolean);
}

/** Masks values that are known to be secret. Pulumi does so for its own secrets, and knows nothing of variables. */
export class Redactor {
  private readonly secrets: { length: number; forms: Set<string> }[];

  constructor(secrets: string[]) {
    this.secrets = [...new Set(secrets.map((secret) => secret.trim()))].map((secret) => ({
      length: secret.length,
      forms: formsOf(secret),
    }));
  }

  message(text: string): string {
    return this.mask(text, SHORTEST_IN_MESSAGE).replace(
      STORAGE_URL,
      (_, scheme: string, login: string | undefined, place: string, query: string | undefined) =>
        `${scheme}${login ? `${MASK}@` : ''}${place}${query ? `?${MASK}` : ''}`,
    );
  }

  output(text: string): string {
    return this.mask(text, SHORTEST_IN_OUTPUT);
  }

  /** All matches are found first, or masking one secret could hide that another overlaps it. */
  private mask(text: string, shortest: number): string {
    const spans: [start: number, end: number][] = [];
    for (const { forms } of this.secrets.filter(({ length }) => length >= shortest)) {
      for (const form of forms) {
        for (let at = text.indexOf(form); at >= 0; at = text.indexOf(form, at + form.length)) {
          spans.push([at, at + form.length]);
        }
      }
    }
    let [masked, done] = ['', 0];
    for (const [start, end] of spans.sort(([a], [b]) => a - b)) {
      if (start >= done) masked += text.slice(done, start) + MASK;
      done = Math.max(done, end);
    }
    return masked + text.slice(done);
  }
}

/**
 * The forms in which programs tend to print a value. Pulumi indents their output, so each line of a multi-line key is
 * matched alone.
 */
function formsOf(secret: string): Set<string> {
  const bytes = Buffer.from(secret);
  const lines = secret.split('\n').map((line) => line.trim());
  return new Set([
    secret,
    JSON.stringify(secret).slice(1, -1),
    encodeURIComponent(bytes.toString()),
    bytes.toString('base64'),
    ...lines.filter(({ length }) => length >= SHORTEST_LINE),
  ]);
}
