// Parses an AsyncAPI document, and checks messages against its channels. Prints what it finds as JSON.
import { readFileSync } from 'node:fs';
import process from 'node:process';
import { Parser } from '@asyncapi/parser';
import { Ajv } from 'ajv';
import addFormats from 'ajv-formats';

const [documentFile, messagesFile] = process.argv.slice(2);

const { document, diagnostics } = await new Parser().parse(readFileSync(documentFile, 'utf8'));
const errors = diagnostics.filter(({ severity }) => severity === 0).map(({ path, message }) => `${path}: ${message}`);

/** @type {{channel: string, payload: unknown}[]} */
const messages = JSON.parse(readFileSync(messagesFile, 'utf8'));
const ajv = addFormats.default(new Ajv({ strict: false }));
const verdicts = messages.map(({ channel, payload }) => {
  const schema = document?.channels().get(channel)?.messages().all()[0].payload()?.json();
  if (schema === undefined) {
    return `there is no channel ${channel}`;
  }
  return ajv.validate(schema, payload) ? 'valid' : ajv.errorsText();
});

process.stdout.write(JSON.stringify({ errors, verdicts, document: document?.json() }));
