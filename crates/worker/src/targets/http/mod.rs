//! An HTTP request for each event, or for each batch of them.

mod batch;
mod conditions;
mod preview;
mod requests;
mod server;
mod shown;
mod single;
mod tasks;

use handoff_core::config::{self, ConfigError};

use super::Kind;
use super::contract::{Context, Description, Jq, Payload, RequestPreview};
use super::delivery::HEADERS;
use super::driver::{Driver, drive};
use batch::Batched;
use preview::HttpPreview;
use server::Server;
use single::Single;

impl Kind for config::Http {
    fn build(&self, context: &Context<'_>) -> Result<Box<dyn Driver>, ConfigError> {
        let server = Server::new(self, context)?;
        Ok(match &self.batch {
            Some(batch) => drive(Batched::new(server, self, batch)?),
            None => drive(Single::new(server, self)?),
        })
    }

    fn preview(&self) -> Result<Box<dyn RequestPreview>, ConfigError> {
        Ok(Box::new(HttpPreview::new(self)?))
    }

    fn jq(&self) -> Result<Jq, ConfigError> {
        let urls = self
            .requests
            .iter()
            .filter_map(|request| request.url.as_ref());
        let mut jq = Jq::default();
        for setting in urls.chain([&self.url]).chain(self.headers.values()) {
            jq.over_envelope.extend(setting.placeholders()?);
        }
        for request in &self.requests {
            jq.choosing_request
                .push(request.when.text(std::fs::read_to_string)?.value);
        }
        Ok(jq)
    }

    fn describe(&self) -> Description {
        let payload = match &self.batch {
            None => {
                return Description {
                    headers: HEADERS.to_vec(),
                    ..Description::default()
                };
            }
            Some(batch) if batch.body.is_some() => Payload::ShapedBy("batch.body"),
            Some(_) => Payload::Array,
        };
        Description {
            payload,
            ..Description::default()
        }
    }
}
