//! Durable Salesforce change capture on NATS JetStream.
