// Checks YAML files against a JSON Schema, as an editor would, and prints each file's complaints as JSON.
// Usage: node validate-config.js SCHEMA FILE...
import { readFileSync } from 'node:fs';
import process from 'node:process';
import { Ajv } from 'ajv';
import { parse } from 'yaml';

const [schema, ...files] = process.argv.slice(2);
// The only formats are Rust's integer types, whose ranges the schema also states.
const ajv = new Ajv({ allErrors: true, allowUnionTypes: true, validateFormats: false });
const validate = ajv.compile(JSON.parse(readFileSync(schema, 'utf8')));

const complaints = files.map((file) => {
  validate(parse(readFileSync(file, 'utf8'), { merge: true }));
  return (validate.errors ?? []).map((error) => `${file}${error.instancePath}: ${JSON.stringify(error.params)}`);
});
process.stdout.write(JSON.stringify(complaints.flat()));
