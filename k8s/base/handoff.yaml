# A file to start from. nats/users.conf is written for this name.
name: crm

nats:
  url: ${NATS_URL}
  replicas: ${NATS_REPLICAS}
  user: ${NATS_USER}
  password: ${NATS_PASSWORD}

journal:
  shards: 32 # also the most workers that can have work

# From the Secret handoff-salesforce.
salesforce:
  login_url: ${SF_LOGIN_URL}
  pubsub_url: ${SF_PUBSUB_URL}
  client_id: ${SF_CLIENT_ID}
  client_secret: ${SF_CLIENT_SECRET}

sources:
  accounts:
    topic: /data/AccountChangeEvent

routes:
  erp:
    from: [accounts]
    to:
      # From the Secret handoff-targets, which edges do not get.
      http:
        url: ${ERP_URL}
        auth: {bearer: "${ERP_TOKEN}"}
