// The command of the compose service `control-plane`: the sandbox, with its data kept and open to other containers.
import { Command } from 'commander';
import { startControlPlane } from '../sandbox/control-plane.ts';

const options = new Command('control-plane')
  .requiredOption('--directory <path>', 'keeps the data, the credentials and the kubeconfig for the host')
  .requiredOption('--bind-address <ip>', 'address on which the API server listens')
  .requiredOption('--port <number>', 'port on which the API server listens', Number)
  .parse()
  .opts<{ directory: string; bindAddress: string; port: number }>();

// No signal handlers: the programs end with this process, and etcd syncs each write to a kept directory.
await startControlPlane({
  directory: options.directory,
  port: options.port,
  apiServerFlags: [`--bind-address=${options.bindAddress}`],
  // It would refuse the children of a new CRD's objects for up to 30 s.
  ownerPermissions: false,
  onProgress: console.log,
  onCrash(error) {
    console.error(error.message);
    process.exit(1);
  },
});
console.log('The control plane is ready');
