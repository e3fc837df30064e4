// Drop-down lists of clusters and controllers.

import type { VNode } from 'preact';
import type { ClusterList } from '../../../api/schemas/clusters.ts';
import type { ControllerList } from '../../../api/schemas/overview.ts';
import { usePoll } from '../api.ts';
import { type Params, setParams } from '../route.ts';
import { byName } from './cluster-state.tsx';

/** The choices seldom change, and a list that does is hard to pick from. */
const EVERY_MS = 30_000;

/** Each as TENANT/NAME. It reads the whole fleet: views use `ClusterPicker`. */
export function useClusterChoices(): string[] {
  const clusters = usePoll<ClusterList>('clusters', {}, EVERY_MS).data?.items ?? [];
  return clusters.toSorted(byName).map(({ tenant, name }) => `${tenant}/${name}`);
}

export const useControllers = (): ControllerList['items'] =>
  usePoll<ControllerList>('controllers', {}, EVERY_MS).data?.items ?? [];

/** A tenant has no slash, and a cluster's name may. */
export function splitCluster(choice: string): { tenant: string; cluster: string } {
  const [tenant = '', ...rest] = choice.split('/');
  return { tenant, cluster: rest.join('/') };
}

/** Narrows the view to one cluster, by the parameters `tenant` and `cluster`. */
export function ClusterPicker({ params }: { params: Params }): VNode {
  return (
    <Picker
      label="Cluster"
      all="All clusters"
      value={[params.tenant, params.cluster].filter(Boolean).join('/')}
      choices={useClusterChoices()}
      onPick={(choice) => setParams({ ...splitCluster(choice), cursor: undefined })}
    />
  );
}

interface PickerProps {
  label: string;
  value: string;
  choices: string[];
  /** What to call the empty choice, if there is one. */
  all?: string;
  onPick: (choice: string) => void;
}

export function Picker({ label, value, choices, all, onPick }: PickerProps): VNode {
  return (
    <select aria-label={label} value={value} onChange={(event) => onPick(event.currentTarget.value)}>
      {all && <option value="">{all}</option>}
      {[...new Set([...choices, value])].filter(Boolean).map((choice) => (
        <option key={choice} value={choice}>
          {choice}
        </option>
      ))}
    </select>
  );
}
