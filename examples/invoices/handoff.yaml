# An ERP's invoices are polled, and upserted into Salesforce under their customers' Accounts.
#
# The org needs an object Invoice__c with Total__c, Status__c, Due__c and the lookup Account__c. Both Invoice__c and
# Account need a text field ERP_Id__c that is an External ID.
name: invoices
salesforce:
  login_url: ${SF_LOGIN_URL}
  client_id: ${SF_CLIENT_ID}
  client_secret: ${SF_CLIENT_SECRET}

sources:
  erp_invoices:
    poll:
      every: 5m
      http:
        url: "${ERP_URL}/invoices?since={{ $watermark }}"
        auth: {bearer: "${ERP_TOKEN}"}
        rows: .items
        cursor: .cursor
        cursor_param: cursor
    entity: Invoice
    time: updated
    start: backfill # the invoices that exist already, too

routes:
  invoices:
    from: [erp_invoices]
    window: 16 # fills calls of 200 records
    # An invoice whose Account is not in the org yet waits in the hospital, and is retried for a day.
    transform: |
      .fields | {
        ERP_Id__c: .id,
        Total__c: .total,
        Status__c: .status,
        Due__c: .due,
        Account__r: {ERP_Id__c: .customer}
      }
    to:
      salesforce:
        object: Invoice__c
        upsert: ERP_Id__c
        delete_when: .fields.status == "void"
