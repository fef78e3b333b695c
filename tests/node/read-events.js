// Prints a topic's first events as a JSON array, using a Pub/Sub client that Handoff's authors did not write.
import process from 'node:process';
import PubSubApiClient from 'salesforce-pubsub-api-client';

/**
 * @type {{instanceUrl: string, endpoint: string, accessToken: string, organizationId: string,
 *   topic: string, count: number, publish: object | null}}
 */
const job = JSON.parse(process.argv[2]);

const quiet = () => {};
const client = new PubSubApiClient(
  {
    authType: 'user-supplied',
    instanceUrl: job.instanceUrl,
    pubSubEndpoint: job.endpoint,
    accessToken: job.accessToken,
    organizationId: job.organizationId,
    // The client trusts only the roots that it ships with, and cannot be given the simulator's CA.
    rejectUnauthorizedSsl: false,
  },
  { debug: quiet, info: quiet, warn: quiet, error: quiet },
);
await client.connect();
if (job.publish) {
  await client.publish(job.topic, job.publish);
}

/** @type {{replayId: number}[]} */
const events = [];
await new Promise((resolve, reject) => {
  client.subscribeFromEarliestEvent(job.topic, (_subscription, type, data) => {
    if (type === 'error') {
      reject(data);
    } else if (type === 'event' && events.push({ ...data.payload, replayId: data.replayId }) === job.count) {
      resolve(undefined);
    }
  });
});

// The client fetches schemas concurrently, so it can hand events over out of order.
events.sort((a, b) => a.replayId - b.replayId);
const json = JSON.stringify(events, (_key, value) => (typeof value === 'bigint' ? String(value) : value));
process.stdout.write(json, () => process.exit());
