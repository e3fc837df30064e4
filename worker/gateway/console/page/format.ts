// Formats numbers, times and names for display.

const WHOLE = new Intl.NumberFormat('en');
const ROUGH = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 });

export const count = (value: number): string => WHOLE.format(value);

/** Three digits at most, as in 12.3K. */
export const rough = (value: number): string => ROUGH.format(Math.round(value * 100) / 100);

export const plural = (value: number, noun: string): string =>
  `${count(value)} ${noun}${value === 1 ? '' : 's'}`;

export function duration(ms: number): string {
  if (ms < 10) return `${Number(ms.toFixed(1))} ms`;
  if (ms < 1000) return `${Math.round(ms)} ms`;
  return ms < 10_000 ? `${Number((ms / 1000).toFixed(1))} s` : span(ms);
}

/** A length of time in whole units. */
export function span(ms: number): string {
  const seconds = Math.round(ms / 1000);
  if (seconds < 90) return `${seconds} s`;
  if (seconds < 90 * 60) return `${Math.round(seconds / 60)} min`;
  if (seconds < 48 * 3600) return `${Math.round(seconds / 3600)} h`;
  return `${Math.round(seconds / 86_400)} days`;
}

export function relative(time: Date): string {
  const ahead = time.getTime() - Date.now();
  if (Math.abs(ahead) < 1500) return 'just now';
  return ahead > 0 ? `in ${span(ahead)}` : `${span(-ahead)} ago`;
}

export const clock = (time: number, withSeconds = true): string =>
  new Date(time).toLocaleTimeString('en-GB', { timeStyle: withSeconds ? 'medium' : 'short' });

/** As kubectl writes it: namespace/name, or the name alone. */
export const objectName = ({ namespace, name }: { namespace?: string | null; name: string }): string =>
  namespace ? `${namespace}/${name}` : name;
