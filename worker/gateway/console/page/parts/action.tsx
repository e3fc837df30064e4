// A button that changes something through the API, the question that comes before, and the toast that comes after.

import type { ComponentChildren, VNode } from 'preact';
import { useEffect, useLayoutEffect, useRef, useState } from 'preact/hooks';
import { refreshAll } from '../api.ts';
import { Observable, useValue } from '../observable.ts';
import { route } from '../route.ts';
import { session } from '../session.ts';
import { Notice } from './basics.tsx';

const SHOWN_MS = 6000;

interface Toast {
  text: string;
  /** What could not be done. */
  failed?: string;
}

interface OpenQuestion {
  question: ComponentChildren;
  /** The label of the button that agrees. */
  yes: ComponentChildren;
  agree: () => void;
}

const toast = new Observable<Toast | undefined>(undefined);
const asked = new Observable<OpenQuestion | undefined>(undefined);

// Both end with their page.
let visit: number | undefined;
function clear(): void {
  toast.set(undefined);
  asked.set(undefined);
}
session.subscribe(clear);
route.subscribe((address) => {
  if (address.visit !== visit) clear();
  visit = address.visit;
});

/** Runs a task, and shows what it resolves to, or else that it could not do `doing`, and why. */
export async function attempt(doing: string, task: () => Promise<string | undefined>): Promise<void> {
  try {
    const text = await task();
    toast.set(text ? { text } : undefined);
  } catch (error) {
    toast.set({ text: (error as Error).message, failed: doing });
  }
  refreshAll();
}

interface ActionProps {
  children: ComponentChildren;
  /** What follows "Could not", such as "pause west". */
  doing: string;
  /** Resolves to what to tell the user. */
  run: () => Promise<string | undefined>;
  /** What the user must confirm first. */
  question?: ComponentChildren;
  class?: string;
  'aria-pressed'?: boolean;
}

/** It is never `disabled`, which would drop the focus. */
export function Action({ doing, run, question, ...rest }: ActionProps): VNode {
  const [isBusy, setBusy] = useState(false);
  function agree(): void {
    setBusy(true);
    void attempt(doing, run).then(() => setBusy(false));
  }
  function press(): void {
    if (isBusy) return;
    if (question) asked.set({ question, yes: rest.children, agree });
    else agree();
  }
  return <button type="button" {...rest} aria-disabled={isBusy} onClick={press} />;
}

/** The open question. Cancel has the focus, so that a second Enter agrees to nothing. */
export function Question(): VNode {
  const open = useValue(asked);
  const dialog = useRef<HTMLDialogElement>(null);
  useLayoutEffect(() => (open ? dialog.current?.showModal() : dialog.current?.close()), [open]);
  const close = (): void => asked.set(undefined);
  return (
    <dialog ref={dialog} class="panel padded" aria-label="Confirm" onCancel={close}>
      {open && (
        <div class="stack">
          {open.question}
          <div class="row end">
            <button autofocus onClick={close}>
              Cancel
            </button>
            <button
              class="primary"
              onClick={() => {
                close();
                open.agree();
              }}
            >
              {open.yes}
            </button>
          </div>
        </div>
      )}
    </dialog>
  );
}

/** How the last action went. A failure stays until it is dismissed, or its page is left. */
export function Outcome(): VNode {
  const shown = useValue(toast);
  const dismiss = (): void => toast.set(undefined);
  useEffect(() => {
    const timer = shown && !shown.failed ? setTimeout(dismiss, SHOWN_MS) : undefined;
    return () => clearTimeout(timer);
  }, [shown]);
  return (
    <div class="toasts" role="status">
      {shown && (
        <Notice tone={shown.failed ? 'bad' : 'good'}>
          <span>
            {shown.failed && <strong>Could not {shown.failed}. </strong>}
            {shown.text}
          </span>
          {shown.failed && <button onClick={dismiss}>Dismiss</button>}
        </Notice>
      )}
    </div>
  );
}
