/** Returns a function that runs steps one after another, so that a stop never overlaps a restart. */
export function createSequence(): <T>(step: () => Promise<T>) => Promise<T> {
  let previous: Promise<unknown> = Promise.resolve();
  return (step) => {
    const result = previous.then(step);
    previous = result.catch(() => undefined);
    return result;
  };
}
