// The function `elastic`, which runs Elasticsearch and Kibana from ECK's resources. Start reading at reconcile.ts.
import { elasticsearchController } from './controller.ts';
import { kibanaController } from './kibana/controller.ts';

export default [elasticsearchController, kibanaController];
