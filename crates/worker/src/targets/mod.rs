//! Where a route's events go.
//!
//! A kind of target is one file or folder here, and one line in [`kind_of`]. It implements
//! [`Kind`] for its settings and [`Target`] for what they build. `driver` does the rest.

mod contract;
mod delivery;
mod driver;
mod http;
mod kafka;
mod nats;
mod postgres;
mod salesforce;
mod shown;
mod stdout;

use handoff_core::config::{self, ConfigError};

pub(crate) use contract::{Answer, Context, Jq, Rejection, RequestPreview, Unfinished};
pub use contract::{Description, Payload};
pub(crate) use delivery::Delivery;
pub(crate) use driver::Driver;
pub(crate) use postgres::Keeper;
pub use postgres::{Verifier, VerifyOptions};

use contract::BodyPreview;

/// The settings of one kind of target. None of these methods uses the network.
trait Kind {
    /// Resolves and checks the settings.
    fn build(&self, context: &Context<'_>) -> Result<Box<dyn Driver>, ConfigError>;

    /// Compiles the settings' jq, with variables left as they are written.
    fn preview(&self) -> Result<Box<dyn RequestPreview>, ConfigError> {
        Ok(Box::new(BodyPreview))
    }

    fn jq(&self) -> Result<Jq, ConfigError> {
        Ok(Jq::default())
    }

    fn describe(&self) -> Description {
        Description::default()
    }
}

fn kind_of(route: &config::Route) -> &dyn Kind {
    match &route.to {
        config::Target::Http(settings) => &**settings,
        config::Target::Kafka(settings) => &**settings,
        config::Target::Nats(settings) => &**settings,
        config::Target::Postgres(settings) => &**settings,
        config::Target::Salesforce(settings) => &**settings,
        config::Target::Stdout(settings) => settings,
    }
}

pub(crate) fn build(context: &Context<'_>) -> Result<Box<dyn Driver>, ConfigError> {
    kind_of(context.route).build(context)
}

pub(crate) fn preview(route: &config::Route) -> Result<Box<dyn RequestPreview>, ConfigError> {
    kind_of(route).preview()
}

pub(crate) fn jq(route: &config::Route) -> Result<Jq, ConfigError> {
    kind_of(route).jq()
}

/// What the route's target is sent.
pub fn describe(route: &config::Route) -> Description {
    kind_of(route).describe()
}
