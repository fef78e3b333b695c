//! An HTTP request for each event, or for each batch of them.

mod batch;
mod preview;
mod requests;
mod server;
mod single;
mod tasks;

use handoff_core::config::{self, ConfigError};

use super::Kind;
use super::contract::{Context, Description, Payload, RequestPreview};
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
