// Asks the user before a command changes a cluster.
import { createInterface } from 'node:readline';

/** Throws unless the user agrees. */
export async function askConsent(): Promise<void> {
  if (!process.stdin.isTTY)
    throw new Error('There is no terminal to ask on, so nothing was changed. Give --yes');
  const terminal = createInterface({ input: process.stdin, output: process.stderr });
  const answer = await new Promise<string>((resolve) => {
    // Ctrl-C and Ctrl-D close it.
    terminal.once('close', () => resolve(''));
    terminal.question('Go ahead? [y/N] ', resolve);
  });
  terminal.close();
  if (!/^y(es)?$/i.test(answer.trim())) throw new Error('Nothing was changed');
}
