// Acts as a function platform: calls the built handler, freezes until SIGCONT, and calls it again.
import { createHandler } from 'longshore/serverless';

const handler = createHandler();
const first = await handler({ deadline: 20_000 });
process.kill(process.pid, 'SIGSTOP');
console.log(JSON.stringify([first, await handler()]));
