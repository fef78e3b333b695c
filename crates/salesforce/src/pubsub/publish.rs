//! Publishing platform events. Unlike REST, which only queues them, this answers once they are on
//! the bus.

use std::sync::Arc;

use handoff_core::{Fields, time};

use super::{answer, request, wire};
use crate::names::api_name;
use crate::{Error, ErrorKind, EventSchema, Org, Outcome};

const LARGEST_EVENT: usize = 1_000_000;
/// Salesforce fails a request of over 4 MB, and advises this.
const LARGEST_REQUEST: usize = 3_000_000;

/// A platform event to publish.
pub struct Publication<'a> {
    /// Subscribers get it, and can tell a repeat by it.
    pub id: &'a str,
    pub fields: &'a Fields,
}

impl Org {
    /// The id of the event's present schema, and that schema, if the user may publish the event.
    pub async fn publishing_schema(
        &self,
        event: &str,
    ) -> Result<(String, Arc<EventSchema>), Error> {
        let advice = "check its API name, and give the user Create on it";
        let denied = || {
            Error::new(
                ErrorKind::Denied,
                format!("cannot publish {event}: {advice}"),
            )
        };
        let topic = match self.topic(&format!("/event/{}", api_name(event)?)).await {
            Err(error) if matches!(error.kind(), ErrorKind::Denied | ErrorKind::NotFound) => {
                return Err(denied().with_source(error));
            }
            topic => topic?,
        };
        let id = topic.schema_id.filter(|_| topic.can_publish);
        let id = id.ok_or_else(denied)?;
        let schema = self.schema(&id).await?;
        Ok((id, schema))
    }

    /// One result for each event, in order.
    pub async fn publish(
        &self,
        event: &str,
        publications: &[Publication<'_>],
    ) -> Result<Vec<Result<(), Error>>, Error> {
        let (schema_id, schema) = self.publishing_schema(event).await?;
        let audit = Fields::from_iter([
            ("CreatedDate".into(), time::format(self.now()).into()),
            ("CreatedById".into(), self.user_id().await?.into()),
        ]);
        let mut results = Vec::new();
        let mut encoded = Vec::new();
        for (index, publication) in publications.iter().enumerate() {
            let mut fields = audit.clone();
            fields.extend(publication.fields.clone());
            let payload = schema.encode(&fields).and_then(within_limit);
            results.push(payload.map(|payload| {
                let event = wire::ProducerEvent {
                    id: publication.id.to_owned(),
                    schema_id: schema_id.clone(),
                    payload: payload.into(),
                    headers: Vec::new(),
                };
                encoded.push((index, event));
            }));
        }
        let largest = encoded.iter().map(|(_, it)| it.payload.len()).max();
        for part in encoded.chunks(LARGEST_REQUEST / largest.unwrap_or(1).max(1)) {
            let events = Vec::from_iter(part.iter().map(|(_, event)| event.clone()));
            let published = self.publish_request(event, &events).await;
            let published = published.unwrap_or_else(|error| vec![Err(error); part.len()]);
            for ((index, _), result) in part.iter().zip(published) {
                results[*index] = result;
            }
        }
        Ok(results)
    }

    async fn publish_request(
        &self,
        event: &str,
        events: &[wire::ProducerEvent],
    ) -> Result<Vec<Result<(), Error>>, Error> {
        let what = &format!("cannot publish {event}");
        let response = self.authorised(|session| async move {
            let message = wire::PublishRequest {
                topic_name: format!("/event/{event}"),
                events: events.to_vec(),
                auth_refresh: String::new(),
            };
            let request = request(&session, message)?;
            let answered = answer(what, self.pubsub()?.connect().publish(request)).await;
            answered.map_err(|error| match error.kind() {
                ErrorKind::Unavailable => error.with_outcome(Outcome::Unknown),
                _ => error,
            })
        });
        let results = response.await?.results;
        if results.len() != events.len() {
            let message = format!("{what}: the reply does not have one result for each");
            return Err(Error::new(ErrorKind::Transient, message).with_outcome(Outcome::Unknown));
        }
        let outcome = |result: wire::PublishResult| match result.error {
            None => Ok(()),
            Some(error) => {
                let message = format!("{what}: Salesforce did not store this event");
                Err(Error::new(ErrorKind::Transient, message)
                    .with_excerpt(Some(error.msg))
                    .with_outcome(Outcome::RecordRefused))
            }
        };
        Ok(results.into_iter().map(outcome).collect())
    }
}

fn within_limit(payload: Vec<u8>) -> Result<Vec<u8>, Error> {
    if payload.len() > LARGEST_EVENT {
        let message = "a platform event cannot be over 1 MB";
        return Err(Error::new(ErrorKind::Rejected, message));
    }
    Ok(payload)
}
