// A set for a few members that come and go quickly, such as the runs in progress.
//
// A `Set` replaces its table as it grows and shrinks. The old tables still point at their members, so in a long-lived
// set V8 moves nearly every member, with all that it holds, to the old generation. An array forgets a member at once.

export class ArraySet<T> {
  private readonly members: T[] = [];

  get size(): number {
    return this.members.length;
  }

  /** It must not be a member yet. */
  add(member: T): void {
    this.members.push(member);
  }

  delete(member: T): void {
    const place = this.members.indexOf(member);
    if (place >= 0) this.members.splice(place, 1);
  }

  /** Over the present members, oldest first. */
  [Symbol.iterator](): Iterator<T> {
    return [...this.members].values();
  }
}
