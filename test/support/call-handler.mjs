// Calls the built handler twice, as a function platform would, and prints what is still open afterwards.
import { setTimeout as delay } from 'node:timers/promises';
import { createHandler } from 'longshore/serverless';

const handler = createHandler();
const results = [await handler({ deadline: 20_000 }), await handler()];
const open = () => process.getActiveResourcesInfo().filter((type) => /TCP|Timeout/.test(type));
await delay(0);
console.log(JSON.stringify({ results, held: open() }));
