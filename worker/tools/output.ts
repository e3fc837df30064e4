/** Resolves once the text has left this process, so that exiting cannot cut it short. */
export function print(text: string): Promise<void> {
  return new Promise((resolve, reject) => {
    process.stdout.write(text, (error?: NodeJS.ErrnoException | null) => {
      // A reader such as `head` may leave early.
      if (error && error.code !== 'EPIPE') reject(error);
      else resolve();
    });
  });
}

/** For a message that repeats an argument, which may be a URL given to the wrong flag. */
export function hideCredentials(text: string): string {
  return text.replace(/(\/\/?)[^\s/:@]*:\S*@/g, '$1***@');
}

/** Writes an argument so that a shell reads it back as one word. */
export function shellWord(text: string): string {
  return /^[\w./:=,@+-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
}

export function counted(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? '' : 's'}`;
}
