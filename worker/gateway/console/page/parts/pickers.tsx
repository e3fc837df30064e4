// Drop-down lists of clusters and controllers.

import type { VNode } from 'preact';
import type { ControllerList, Summary } from '../../../api/schemas/overview.ts';
import { usePoll } from '../api.ts';
import { type Params, setParams } from '../route.ts';

/** The choices seldom change, and a list that does is hard to pick from. */
const EVERY_MS = 30_000;

const NAMES = new Intl.Collator('en', { numeric: true });

/** The clusters of the fleet's map, which every view has read already, each as TENANT/NAME. */
function useClusterChoices(): string[] {
  const cells = usePoll<Summary>('summary').data?.cells ?? [];
  return cells.map(({ tenant, name }) => `${tenant}/${name}`).sort((a, b) => NAMES.compare(a, b));
}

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

/** Narrows the view to one controller. */
export function ControllerPicker({ params }: { params: Params }): VNode {
  const controllers = usePoll<ControllerList>('controllers', {}, EVERY_MS).data?.items ?? [];
  return (
    <Picker
      label="Controller"
      all="All controllers"
      value={params.controller ?? ''}
      choices={controllers.map(({ name }) => name)}
      onPick={(controller) => setParams({ controller, cursor: undefined })}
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
