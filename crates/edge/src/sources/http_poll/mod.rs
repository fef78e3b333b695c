//! Rows from a JSON API that is polled.

mod api;
mod link;
mod progress;
mod reader;
mod rows;

use std::sync::Arc;

use async_trait::async_trait;
use handoff_core::config::{self, ConfigError, HttpPoll, Poll};
use handoff_core::failure::Failure;
use handoff_core::position::{JournalLoss, Position};

use crate::error::{SourceError, SourceErrorKind};
use crate::messages::{Getter, Layout, Mapper};
use crate::polling::{PollCursor, Poller, SeenRows};
use crate::source::{Context, Reachable, Reader, Source};
use api::{Api, Expressions};
use reader::ApiReader;

struct HttpPollSource {
    poll: Poll<HttpPoll>,
    /// `None` if the source is not enabled, since the variables in its URL need not be set then.
    api: Option<Arc<Api>>,
    mapper: Arc<Mapper>,
}

pub fn build(
    name: &str,
    settings: &config::Source,
    poll: &Poll<HttpPoll>,
) -> Result<Arc<dyn Source>, ConfigError> {
    let expressions = Expressions::compile(&poll.of)?;
    let api = if settings.enabled {
        Some(Arc::new(Api::new(&poll.of, expressions)?))
    } else {
        None
    };
    let layout = Layout {
        id: Getter::Field("id".to_owned()),
        ..Layout::whole_message(name)
    };
    Ok(Arc::new(HttpPollSource {
        poll: poll.clone(),
        api,
        mapper: Arc::new(Mapper::new(name, settings, layout)?),
    }))
}

#[async_trait]
impl Source for HttpPollSource {
    async fn check(&self, _: Reachable<'_>) -> Option<Result<String, Failure>> {
        Some(self.api.as_ref()?.check().await)
    }

    async fn open(
        &self,
        context: &Arc<Context>,
        position: &mut Position,
        _is_new: bool,
    ) -> Result<Vec<Box<dyn Reader>>, SourceError> {
        let Some(api) = &self.api else {
            return Err(SourceError::new(
                SourceErrorKind::Persistent,
                "it is not enabled",
            ));
        };
        if let Some(loss) = position.take_journal_loss() {
            forget_lost_rows(context, position, loss).await?;
        }
        let poller = Poller::open(context, &self.poll, position, position.since).await?;
        let reader = ApiReader::new(context, poller, api, &self.mapper);
        Ok(vec![Box::new(reader)])
    }
}

/// Rows that the journal has lost must not be remembered as seen, or they would never come again.
async fn forget_lost_rows(
    context: &Context,
    position: &mut Position,
    loss: JournalLoss,
) -> Result<(), SourceError> {
    context.journal.seen().forget(&context.name, None).await?;
    if let Some(mut cursor) = position.cursor::<PollCursor>()? {
        cursor.seen = SeenRows::default();
        if loss == JournalLoss::Total {
            cursor.rewind();
        }
        position.set_cursor(&cursor)?;
    }
    Ok(())
}
