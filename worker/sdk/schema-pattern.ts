/** An escape, the start of a special group, a counted repeat, an empty class, or one character. */
const TOKEN = /\\u\{\w+\}|\\u[\da-fA-F]{4}|\\[pP]\{[^}]*\}|\\.|\(\?<?[=!]|\{\d+(?:,\d*)?\}|\[\^?\]|./gsu;
const MAX_REPEAT = 1000;

/** The same regular expression in the syntax of Go, which runs it in the API server. */
export function goPattern({ source, flags }: RegExp, path: string): string {
  function refuse(what: string): never {
    throw new TypeError(
      `${path}: the API server's regular expressions have no ${what}, as in /${source}/. Rewrite it, or use cel().`,
    );
  }

  if (/[vy]/.test(flags)) refuse('v or y flag');
  let inClass = false;
  const pattern = source.replace(TOKEN, (token) => {
    if (/^\\u./.test(token)) return `\\x{${token.replace(/^\\u|[{}]/g, '')}}`;
    if (/^\\[pP]\{/.test(token)) return token.replace(/\{\w+=/, '{');
    if (/^\\[1-9k]/.test(token)) refuse('backreferences');
    if (/^\\[a-zA-Z]/.test(token) && !/[bBdDfnrsStvwWx]/.test(token)) refuse(`escape ${token}`);
    if (inClass) {
      inClass = !token.endsWith(']') || token === '\\]';
      return token.startsWith('[') ? `\\${token}` : token;
    }
    if (token === '[]' || token === '[^]') refuse('empty classes');
    if (token.startsWith('(?')) refuse('lookahead or lookbehind');
    if (token.startsWith('{') && token.match(/\d+/g)?.some((count) => Number(count) > MAX_REPEAT)) {
      refuse(`repeats above ${MAX_REPEAT}`);
    }
    inClass = token === '[';
    return token;
  });
  const modes = flags.replace(/[^ims]/g, '');
  return modes ? `(?${modes})${pattern}` : pattern;
}
