// State that lives outside the components, and the hook that renders them when it changes.

import { useLayoutEffect, useState } from 'preact/hooks';

export class Observable<T> {
  private readonly listeners = new Set<(value: T) => void>();

  constructor(public value: T) {}

  set(value: T): void {
    this.value = value;
    for (const listener of this.listeners) listener(value);
  }

  subscribe(listener: (value: T) => void): () => void {
    this.listeners.add(listener);
    return () => this.listeners.delete(listener);
  }
}

/** The current value. The component renders again when it changes. */
export function useValue<T>(observable: Observable<T>): T {
  const [, setSeen] = useState(observable.value);
  useLayoutEffect(() => observable.subscribe(setSeen), [observable]);
  return observable.value;
}
