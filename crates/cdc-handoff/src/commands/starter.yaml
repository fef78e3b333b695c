# Handoff. Check this file with `handoff check`, then start with `handoff run`.
name: crm

salesforce:
  # Your org's My Domain, and an External Client App with the client credentials flow.
  login_url: https://YOUR-DOMAIN.my.salesforce.com
  client_id: ${SF_CLIENT_ID}
  client_secret: ${SF_CLIENT_SECRET}

# Without this, `handoff run` starts its own nats-server and keeps its data beside this file.
# nats:
#   url: nats://127.0.0.1:4222

sources:
  accounts:
    # Select the object in Setup, under Change Data Capture.
    topic: /data/AccountChangeEvent
    start: latest # or earliest, or backfill

routes:
  console:
    from: [accounts]
    to: {stdout: {}}
  # erp:
  #   from: [accounts]
  #   to: {http: {url: "https://erp.example.com/changes"}}
