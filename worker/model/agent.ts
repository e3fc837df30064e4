// The defaults and limits of an agent's manifest, which the command line and the API share.
import { duration, matching } from '../sdk/parsers.ts';

export const AGENT_NAMESPACE = 'longshore-agent';
export const DEFAULT_JOIN_LIFETIME = '24h';

export const parseJoinLifetime = duration('1s', '2160h');
export const parseImage = matching(
  /^[\w][\w./:@-]*$/,
  'an image, such as registry.example.com/longshore:1.0',
);
