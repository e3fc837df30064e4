// The kinds that controllers use in clusters other than the hub. A claim is verified by access to one of them.
import { mirroredKinds, remoteKinds } from '../sdk/declarations.ts';
import type { Kind } from '../sdk/kind.ts';
import type { LoadedController } from './functions.ts';

export function memberKinds(controllers: LoadedController[]): Kind[] {
  const kinds = controllers.flatMap(({ controller }) => [
    ...(controller.hubOnly ? [] : mirroredKinds(controller)),
    ...remoteKinds(controller),
  ]);
  return [...new Set(kinds)];
}
