import type { Context } from 'longshore';
import type { Remote } from './git-credentials.ts';
import type { SourceSettings } from './settings.ts';

export type { SourceSettings };

/** What fetching needs, which a pod has too. */
export type FetchContext = Pick<Context, 'exec' | 'tempDir' | 'signal' | 'closedNetworks'>;
export type SourceContext = FetchContext & Pick<Context, 'get' | 'resolveKind'>;

/** The project's directory in the source, and the field that names it. */
export interface ProjectDirectory {
  field: string;
  path: string;
}

/** Where a Stack's project comes from. */
export interface Source {
  /** Whether the source must be polled, because it can change without any watch event. */
  polls: boolean;
  /** Asks the source what it holds now. Nothing is downloaded. */
  resolve(ctx: SourceContext, settings: SourceSettings): Promise<Revision>;
}

/** A source as it is at one moment. */
export interface Revision {
  /** What the status calls a commit. It changes when the content does. */
  id: string;
  origin(): Promise<Origin> | Origin;
}

/** All that it takes to get exactly one revision, however the source changes. It is JSON, and may hold credentials. */
export type Origin =
  | { type: 'git'; remote: Remote; commit: string; shallow: boolean; dir: ProjectDirectory }
  | { type: 'flux'; url: string; digest: string; dir: ProjectDirectory }
  | { type: 'program'; text: string }
  /** The pod has the project already: at a path of its image, or where an init container puts it. */
  | { type: 'workspace'; path: string | undefined };
