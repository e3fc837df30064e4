// Trivy, its operator and its compliance specs each spell a check's ID in their own way.

/** Trivy's later numbers for checks that dashboards know by Starboard's. */
const RENUMBERED = new Map([[116, 29]]);

function parse(id: string): { family: string; number: number } | undefined {
  const [, family, digits] = /^(?:AVD-)?(KSV|KCV)-?(\d+)$/.exec(id.toUpperCase()) ?? [];
  if (!family) return undefined;
  const number = Number(digits);
  return { family, number: (family === 'KSV' && RENUMBERED.get(number)) || number };
}

/** The usual spelling comes first. A long number always starts with a zero, as in `KSV-01011`. */
function spell(family: string, number: number): string[] {
  const short = String(number).padStart(3, '0');
  const long = [`${family}0${short}`, `${family}-0${short}`, `AVD-${family}-0${short}`];
  return family === 'KSV' && number < 1000 ? [family + short, ...long] : long;
}

/** One spelling for comparisons: `KSV-0001` and `AVD-KSV-0001` are `KSV001`, in any case. */
export function canonicalId(id: string): string {
  const parsed = parse(id);
  return parsed ? spell(parsed.family, parsed.number)[0]! : id.toUpperCase();
}

/** The other spellings by which people look for a check. */
export function aliasesOf(id: string): string[] {
  const { family, number } = parse(id) ?? {};
  if (!family || number === undefined) return [];
  const later = [...RENUMBERED].flatMap(([to, from]) => (family === 'KSV' && from === number ? to : []));
  return [number, ...later].flatMap((one) => spell(family, one)).filter((spelling) => spelling !== id);
}
