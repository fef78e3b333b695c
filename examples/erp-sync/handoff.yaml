# Accounts, Opportunities and their line items go to an ERP's REST API. Its id for each record, or the error, is
# written back to Salesforce, and failures reach a chat channel.
name: erp
salesforce:
  login_url: ${SF_LOGIN_URL}
  pubsub_url: ${SF_PUBSUB_URL} # https://api.pubsub.salesforce.com:7443
  client_id: ${SF_CLIENT_ID}
  client_secret: ${SF_CLIENT_SECRET}
notify: {url: "${CHAT_WEBHOOK_URL}"}

sources:
  sales:
    topic: /data/ChangeEvents
    objects: [Account, Opportunity, OpportunityLineItem]

lookups:
  product: {salesforce: {object: Product2, fields: [ProductCode]}}

routes:
  customers:
    from: [sales]
    entities: [Account]
    when: &not-deleted .changeType != "DELETE"
    record: current
    transform: "{name: .fields.Name, city: .fields.BillingCity, reference: .recordId}"
    to:
      http:
        url: ${ERP_URL}/customers
        requests: [{when: $remembered.id, method: PATCH, url: "${ERP_URL}/customers/{{ $remembered.id }}"}]
        auth: &oauth
          oauth: {token_url: "${ERP_URL}/token", client_id: "${ERP_CLIENT_ID}", client_secret: "${ERP_CLIENT_SECRET}"}
    remember:
      values: {id: .id}
      seed: {id: ERP_Id__c} # adopts a customer that the ERP has already, and follows a correction
      forget_on: [404, 410] # a customer that is deleted in the ERP is created again
    writeback: &outcome
      on_success: {ERP_Id__c: $remembered.id, ERP_Error__c: null}
      on_failure: {ERP_Error__c: "[.error, .response // empty] | join(\": \") | .[:255]"}
    on_failure: collapse # mending the record in Salesforce sends it again

  orders:
    from: [sales]
    entities: [Opportunity]
    when: *not-deleted
    record: current
    transform: "{customer: $parent.id, name: .fields.Name, amount: .fields.Amount}"
    to:
      http:
        url: ${ERP_URL}/orders
        requests: [{when: $remembered.id, method: PATCH, url: "${ERP_URL}/orders/{{ $remembered.id }}"}]
        auth: *oauth
        task: # the ERP answers a new order with a task to poll
          id: .taskId
          url: ${ERP_URL}/tasks/{{ .taskId }}
          succeeded: .state == "done"
          failed: .state == "failed"
          every: 2s
    remember:
      values: {id: .data.orderId}
      seed: {id: ERP_Id__c}
      forget_on: [404, 410]
      parent: {field: AccountId, route: customers}
    writeback: *outcome
    on_failure: collapse

  lines:
    from: [sales]
    entities: [OpportunityLineItem]
    when: .changeType != "DELETE" or $remembered.id
    record: current
    lookups: {product: .fields.Product2Id}
    transform: "{order: $parent.id, sku: $lookups.product.ProductCode, quantity: .fields.Quantity}"
    to:
      http:
        url: ${ERP_URL}/lines
        requests:
          - {when: '.changeType == "DELETE"', method: DELETE, url: "${ERP_URL}/lines/{{ $remembered.id }}"}
          - {when: $remembered.id, method: PATCH, url: "${ERP_URL}/lines/{{ $remembered.id }}"}
        auth: *oauth
    remember:
      values: {id: .id}
      seed: {id: ERP_Id__c}
      forget_on: [404, 410]
      parent: {field: OpportunityId, route: orders}
    writeback: *outcome
    on_failure: collapse
