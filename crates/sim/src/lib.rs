//! A simulated Salesforce org for Handoff's demos and tests.
