// Remembers what follows from an object that never changes, for as long as that object lives.

/** All callers get the same result for the same object, so none may change it. */
export function memoized<Key extends object, Value extends object | string>(
  compute: (key: Key) => Value,
): (key: Key) => Value {
  const values = new WeakMap<Key, Value>();
  return (key) => {
    let value = values.get(key);
    if (value === undefined) values.set(key, (value = compute(key)));
    return value;
  };
}
