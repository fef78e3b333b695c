//! What a new org holds.

use super::Kind::*;
use super::{Field, Kind, Object, Org, State};

type FieldList = &'static [(&'static str, Kind)];

const ACCOUNT: FieldList = &[
    ("Name", Text),
    ("Type", Picklist),
    ("ParentId", Reference),
    ("BillingAddress", Address),
    ("ShippingAddress", Address),
    ("Phone", Phone),
    ("AccountNumber", Text),
    ("Website", Url),
    ("Industry", Picklist),
    ("AnnualRevenue", Currency),
    ("NumberOfEmployees", Integer),
    ("Description", LongText),
    ("Rating", Picklist),
    ("OwnerId", Reference),
    ("SSN__c", Text),
    ("ERP_Id__c", Text),
    ("ERP_Error__c", LongText),
    ("Display_Name__c", Formula),
];

const CONTACT: FieldList = &[
    ("AccountId", Reference),
    ("Name", PersonName),
    ("MailingAddress", Address),
    ("Phone", Phone),
    ("Email", Email),
    ("Title", Text),
    ("Birthdate", Date),
    ("Description", LongText),
];

const OPPORTUNITY: FieldList = &[
    ("AccountId", Reference),
    ("Name", Text),
    ("Description", LongText),
    ("StageName", Picklist),
    ("Amount", Currency),
    ("Probability", Percent),
    ("CloseDate", Date),
    ("ERP_Id__c", Text),
    ("ERP_Error__c", LongText),
];

const LINE_ITEM: FieldList = &[
    ("OpportunityId", Reference),
    ("Product2Id", Reference),
    ("Quantity", Double),
    ("UnitPrice", Currency),
    ("Description", Text),
    ("ERP_Id__c", Text),
    ("ERP_Error__c", LongText),
];

const PRODUCT: FieldList = &[
    ("Name", Text),
    ("ProductCode", Text),
    ("Description", LongText),
    ("IsActive", Boolean),
    ("Family", Picklist),
];

const SITE: FieldList = &[
    ("Name", Text),
    ("Account__c", Reference),
    ("Position__c", Location),
    ("Address__c", Address),
    ("Opened__c", Date),
    ("Inspected__c", DateTime),
    ("Opens_At__c", Time),
    ("Occupancy__c", Percent),
    ("Area__c", Double),
    ("Active__c", Boolean),
    ("Services__c", MultiPicklist),
];

const INVOICE: FieldList = &[
    ("ERP_Id__c", Text),
    ("Account__c", Reference),
    ("Total__c", Currency),
    ("Status__c", Picklist),
    ("Due__c", Date),
    ("ERP_Updated__c", DateTime),
    ("Revision__c", Double),
];

const USER: FieldList = &[
    ("Username", Text),
    ("Name", PersonName),
    ("IsActive", Boolean),
    ("UserPermissions", NameList),
    ("UserPreferences", NameList),
    ("EmailPreferences", NameList),
];

/// REST has these in place of a User's lists of names.
const USER_CHECKBOXES: [&str; 4] = [
    "UserPermissionsMarketingUser",
    "UserPermissionsSupportUser",
    "UserPreferencesActivityRemindersPopup",
    "EmailPreferencesAutoBcc",
];

const ORDER_SHIPPED: FieldList = &[
    ("Order_Number__c", Text),
    ("Account_Id__c", Text),
    ("Quantity__c", Double),
    ("Express__c", Boolean),
    ("Due__c", Date),
    ("Shipped_At__c", DateTime),
];

impl Org {
    /// Adds the object `User`, whose events have lists of names where REST has checkboxes.
    pub fn define_users(&self) {
        let mut fields = Field::list(USER);
        fields.extend(USER_CHECKBOXES.map(|name| Field {
            in_schema: false,
            ..Field::new(name, Boolean)
        }));
        self.write(|state| {
            let users = Object::new("User", "005", fields, &mut state.bus);
            state.objects.push(users);
        });
    }
}

pub fn install(state: &mut State) {
    for (name, prefix, fields) in [
        ("Account", "001", ACCOUNT),
        ("Contact", "003", CONTACT),
        ("Opportunity", "006", OPPORTUNITY),
        ("OpportunityLineItem", "00k", LINE_ITEM),
        ("Product2", "01t", PRODUCT),
        ("Site__c", "a00", SITE),
        ("Invoice__c", "a01", INVOICE),
    ] {
        state.objects.push(Object::new(
            name,
            prefix,
            Field::list(fields),
            &mut state.bus,
        ));
    }
    state.bus.define_event("Order_Shipped__e", ORDER_SHIPPED);
}
