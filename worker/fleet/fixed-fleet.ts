import type { Cluster, Fleet, Member, Registration } from '../model/cluster.ts';
import type { Keyspaces } from './keyspaces.ts';
import { memberOf, MemberSet } from './members.ts';

/** A fleet without a hub: its members are whatever its owner puts in it. */
export class FixedFleet extends MemberSet implements Fleet {
  readonly registry = undefined;

  constructor(
    readonly home: Cluster,
    members: Member[] = [memberOf(home)],
    public view = memberOf(home).id,
  ) {
    super();
    for (const member of members) this.put(member);
  }

  registrations(): Registration[] {
    return this.members().map((member) => {
      const { ref, labels, namespaces, mode, grants, client } = member;
      const { server } = client;
      return {
        ref,
        source: 'kubeconfig',
        server,
        labels,
        namespaces,
        mode,
        grants,
        member,
        problem: undefined,
      };
    });
  }

  unready(): undefined {
    return undefined;
  }

  async close(): Promise<void> {
    const clients = new Set([this.home, ...this.members()].map(({ client }) => client));
    await Promise.all([...clients].map((client) => client.close()));
  }
}

/** One cluster, under the id that the installation's processes agree on. Closing the fleet closes `keyspaces`. */
export async function openLoneFleet(home: Cluster, member: Member, keyspaces: Keyspaces): Promise<Fleet> {
  const fleet = new (class extends FixedFleet {
    override async close(): Promise<void> {
      await Promise.all([keyspaces.close(), super.close()]);
    }
  })(home, []);

  function rename(): void {
    const keyspace = keyspaces.of(member);
    for (const { id } of fleet.members()) if (id !== keyspace.id) fleet.drop(id);
    fleet.view = keyspace.id;
    fleet.put({ ...member, ...keyspace });
  }

  await keyspaces.track([member], rename);
  rename();
  return fleet;
}
