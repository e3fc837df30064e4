import type { Context } from 'longshore';
import { StackProblem } from '../problem.ts';
import type { SourceSettings } from './settings.ts';

export type { SourceSettings };

export type SourceContext = Pick<Context, 'get' | 'exec' | 'tempDir' | 'signal'>;

/** Where a Stack's project comes from. */
export interface Source {
  type: 'git' | 'flux' | 'program';
  /** Whether the source must be polled, because it can change without any watch event. */
  polls: boolean;
  /** The project's directory in the source, and the field that names it. */
  dir: { field: string; path: string };
  resolve(ctx: SourceContext, settings: SourceSettings): Promise<Content>;
}

/** A source as it is at one moment. */
export interface Content {
  /** What the status calls a commit. It changes when the content does. */
  id: string;
  /** Fills an empty directory with exactly that content, however the source has changed since. */
  writeTo(root: string, ctx: SourceContext, settings: SourceSettings): Promise<void>;
}

export const invalid = (message: string): StackProblem => new StackProblem('SpecInvalid', message);
export const unavailable = (message: string): StackProblem => new StackProblem('SourceUnavailable', message);
