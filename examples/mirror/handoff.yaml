# Keeps three objects in PostgreSQL, equal to the org: `handoff run`. See docs/postgres.md.
salesforce:
  login_url: ${SF_LOGIN_URL} # https://acme.my.salesforce.com
  pubsub_url: ${SF_PUBSUB_URL} # https://api.pubsub.salesforce.com:7443
  client_id: ${SF_CLIENT_ID}
  client_secret: ${SF_CLIENT_SECRET}
sources:
  crm:
    topic: /data/ChangeEvents
    objects: [Account, Contact, Opportunity]
routes:
  warehouse:
    from: [crm]
    window: 32 # many rows to a transaction
    to: {postgres: {url: "${DATABASE_URL}"}}
