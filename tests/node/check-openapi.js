// Holds an API's answers to its OpenAPI document. Prints as JSON what does not fit, and the operations never called.
// Usage: node check-openapi.js FILE, where FILE is {"document": …, "calls": [{method, path, request, status, body}]}
import { readFileSync } from 'node:fs';
import process from 'node:process';
import { Ajv2020 } from 'ajv/dist/2020.js';
import formats from 'ajv-formats';

const { document, calls } = JSON.parse(readFileSync(process.argv[2], 'utf8'));
const ajv = new Ajv2020({ allErrors: true, strict: false });
formats.default(ajv);

/** @param {any} part */
const resolve = (part) => part?.$ref?.split('/').slice(1).reduce((/** @type {any} */ at, /** @type {string} */ key) => at[key], document) ?? part;

/** @param {string} what @param {any} described @param {unknown} body */
function misfits(what, described, body) {
  if (!described) return [`${what} is not described`];
  const schema = (described.content['application/json'] ?? described.content['text/csv']).schema;
  const validate = ajv.compile({ ...schema, components: document.components });
  validate(body);
  return (validate.errors ?? []).map((error) => `${what}: ${error.instancePath} ${error.message}`);
}

const operations = Object.entries(document.paths).flatMap(([path, methods]) =>
  Object.entries(methods).map(([method, operation]) => ({ path, method, operation, isCalled: false })),
);
// A fixed part of a path wins over a parameter.
operations.sort((a, b) => a.path.split('{').length - b.path.split('{').length);

const complaints = [];
for (const { method, path, request, status, body } of calls) {
  const what = `${method} ${path}`;
  const fits = (/** @type {string} */ template) => new RegExp(`^${template.replace(/\{\w+\}/g, '[^/]+')}(\\?|$)`).test(path);
  const found = operations.find((it) => it.method === method.toLowerCase() && fits(it.path));
  if (!found) {
    complaints.push(`${what} is not described`);
    continue;
  }
  const { responses, requestBody } = found.operation;
  complaints.push(...misfits(`the ${status} to ${what}`, resolve(responses[status < 400 ? status : 'default']), body));
  if (status < 400 && request) complaints.push(...misfits(`the body of ${what}`, requestBody, request));
  found.isCalled ||= status < 400;
}
const uncalled = operations.filter((it) => !it.isCalled).map((it) => it.operation.operationId);
process.stdout.write(JSON.stringify({ complaints, uncalled }));
