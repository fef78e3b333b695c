//! Handoff's streams, buckets and leases on NATS JetStream.
