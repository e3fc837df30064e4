/** Which part of a Pod's log to read. */
export interface PodLogOptions {
  /** Needed if the Pod has several. */
  container?: string;
  /** The most to read, from the start of the chosen lines. Default: 1 MiB. At most 64 MiB. */
  maxBytes?: number;
  /** Only this many lines from the end. */
  tailLines?: number;
  /** The log of the container's previous start. Default: false. */
  previous?: boolean;
}

/** What `ctx.podLog` read. */
export interface PodLog {
  text: string;
  /** There was more than `maxBytes`. */
  truncated: boolean;
}
