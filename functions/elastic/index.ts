// The function `elastic`, which runs Elasticsearch and Kibana from ECK's resources. Start reading at reconcile.ts.
import { elasticsearchController } from './controller.ts';

export default [elasticsearchController];
