//! Handoff's Salesforce client: OAuth, Pub/Sub, Avro decoding and REST.
