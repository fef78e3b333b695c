//! `publish`: a platform event for each event.

use std::sync::Arc;

use async_trait::async_trait;
use handoff_core::failure::{FailedRequest, Failure};

use handoff_salesforce::{Org, Publication};
use serde_json::json;

use super::super::contract::{Context, Pacing, Reply, Target};
use super::super::delivery::Delivery;
use super::super::shown::CaseValues;
use super::requests::{Requests, record_of};
use super::{replies, route_failure, write_failure};

pub(super) struct Events {
    org: Org,
    requests: Requests,
    pacing: Pacing,
    case_values: CaseValues,
}

pub(super) struct Event {
    id: String,
    delivery: Arc<Delivery>,
}

impl Events {
    pub fn new(requests: Requests, pacing: Pacing, context: &Context<'_>) -> Self {
        Self {
            org: context.org.clone(),
            requests,
            pacing,
            case_values: CaseValues::new(context),
        }
    }

    /// The same on every repeat. It has the form of a UUID, like the ids that Salesforce gives.
    fn id_of(&self, delivery: &Delivery) -> String {
        let mut id = delivery.message_id();
        for place in [20, 16, 12, 8] {
            id.insert(place, '-');
        }
        id
    }
}

#[async_trait]
impl Target for Events {
    type Item = Event;

    fn pacing(&self) -> Pacing {
        self.pacing
    }

    async fn prepare(&self, delivery: &Arc<Delivery>) -> Result<Event, Failure> {
        record_of(delivery)?;
        Ok(Event {
            id: self.id_of(delivery),
            delivery: delivery.clone(),
        })
    }

    async fn send(&self, events: &[&Event]) -> Result<Vec<Reply>, Failure> {
        let mut publications = Vec::new();
        for Event { id, delivery } in events {
            let fields = record_of(delivery)?;
            publications.push(Publication { id, fields });
        }
        let results = self.org.publish(&self.requests.object, &publications).await;
        let results = results.map_err(route_failure)?.into_iter().zip(events);
        let answers = results.map(|(result, event)| match result {
            Ok(()) => Ok(json!({"id": event.id})),
            Err(error) => Err(write_failure(error)),
        });
        replies(answers.collect())
    }

    async fn show_request(&self, delivery: &Delivery) -> Option<FailedRequest> {
        self.requests.show_failed(delivery, &self.case_values).await
    }

    async fn check(&self) -> Option<Result<String, Failure>> {
        let event = &self.requests.object;
        let schema = self.org.publishing_schema(event).await;
        let found = schema.map(|_| format!("the user can publish {event}"));
        Some(found.map_err(Failure::from))
    }
}
