// Clears up after updates' pods. A pod has no owner, since deleting its Stack in the foreground would then delete the
// very pod that destroys the resources.
import {
  allowing,
  type Context,
  defineController,
  type KubeObject,
  on,
  Pod,
  ServiceAccount,
  type Stored,
} from 'longshore';
import { currentNameOf, endOf } from '../history.ts';
import { StackProblem } from '../problem.ts';
import { Stack } from '../resources.ts';
import { updateOptionsOf } from '../templates.ts';
import { POD_FINALIZER, podsOfStack, purposeOf, stackInName, stackOfPod, StackPods } from './kinds.ts';

/** The Stack's next change runs the key, so this only keeps the finalizer. */
const HOLD_MS = 3_600_000;

/** Read live, since a pod is made before the mirror can show that its Stack names it. */
async function stackOf(pod: KubeObject, ctx: Context): Promise<Stored<Stack> | undefined> {
  const [key] = stackOfPod(pod);
  const stack = key && (await ctx.get(Stack, key, { live: true }));
  return stack && stack.metadata.uid === purposeOf(pod)?.stack ? stack : undefined;
}

/** For how many more milliseconds the pod of the Stack's last update stays. */
function timeLeft({ spec, status }: Stack, pod: Pod): number {
  const last = status!.lastUpdate!;
  // Another container may never end by itself.
  if (
    pod.spec!.containers.length > 1 ||
    (spec.workspaceReclaimPolicy === 'Delete' && last.state === 'succeeded')
  )
    return 0;
  try {
    return endOf(last) + (updateOptionsOf(spec).ttlAfterCompleted ?? Infinity) - Date.now();
  } catch (error) {
    if (error instanceof StackProblem) return Infinity;
    throw error;
  }
}

export const podController = defineController({
  name: 'stack-pod',
  for: allowing(StackPods),
  when: () => false,
  watches: [
    on(Stack, {
      when: (before, after) =>
        currentNameOf(before) !== currentNameOf(after) ||
        before.metadata.generation !== after.metadata.generation,
      map: async (stack, mirror) =>
        (await mirror.list(StackPods, podsOfStack(stack))).map(({ metadata }) => metadata),
    }),
  ],
  worksFor({ namespace, name }) {
    const stack = stackInName(name);
    return stack ? { kind: Stack.kind, namespace, name: stack } : undefined;
  },
  writesLive: [allowing(Pod, 'delete'), allowing(ServiceAccount, 'delete')],
  finalizer: POD_FINALIZER,
  async reconcile(mirrored, ctx) {
    const { name, uid } = mirrored.metadata;
    if (!purposeOf(mirrored)) return undefined;
    // The account is made after the Stack names the pod, so in this order a new one is never taken for one that is over.
    const account = await ctx.get(ServiceAccount, name);
    const stack = await stackOf(mirrored, ctx);
    if (stack && currentNameOf(stack) === name) return undefined;
    if (account?.metadata.ownerReferences?.some((owner) => owner.uid === uid)) await ctx.delete(account);
    // The pod of an update that was blocked stays until the next one starts.
    if (stack && stack.status?.lastUpdate?.name !== name) return undefined;
    const pod = await ctx.get(Pod, name);
    if (pod?.metadata.uid !== uid) return undefined;
    const left = stack ? timeLeft(stack, pod) : 0;
    if (left <= 0) return ctx.delete(pod);
    return left < Infinity ? { requeueAfter: left } : undefined;
  },
  async finalize(pod, ctx) {
    const stack = await stackOf(pod, ctx);
    return stack && currentNameOf(stack) === pod.metadata.name ? { requeueAfter: HOLD_MS } : undefined;
  },
});
