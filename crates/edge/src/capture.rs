//! The one capture loop: take over a source's position, then store what it reads with the position that follows.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select_all;
use handoff_core::position::{Position, Reason, Run};
use handoff_journal::{Health, Lease, Resumed, Writer};
use handoff_salesforce::MAX_CREDIT;
use jiff::Timestamp;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::janitor::CROWDED;
use crate::kinds;
use crate::metrics::SourceMetrics;
use crate::source::{Context, Events, Retry, Setback, Source, no_events};

const SLOW_WRITE: Duration = Duration::from_secs(1);

pub struct Capture {
    pub context: Arc<Context>,
    pub lease: Lease,
    pub health: Health,
    /// How full the journal is, from 0 to 1.
    pub fill: watch::Receiver<f64>,
}

/// The writer, and the position that it last stored.
struct Ledger {
    writer: Writer,
    position: Position,
    last_write: Duration,
    metrics: SourceMetrics,
}

/// Something that fails and is tried again.
struct Attempts {
    notice: handoff_journal::Reporter,
    failures: u32,
}

struct Reader {
    source: Box<dyn Source>,
    attempts: Attempts,
    rests_until: Option<Instant>,
    /// After a turn it gives way for as long again, so a stream and a backfill each get half of the time.
    gives_way_until: Instant,
}

impl Capture {
    pub async fn run(self, end: CancellationToken) {
        let mut attempts = self.attempts(", start");
        while let Some(opened) = end.run_until_cancelled(self.take_over()).await {
            let setback = match opened {
                Ok((mut ledger, is_new)) => {
                    let ended = end
                        .run_until_cancelled(self.serve(&mut ledger, is_new, &mut attempts))
                        .await;
                    ledger.writer.close().await;
                    let Some(Err(setback)) = ended else { return };
                    setback
                }
                Err(setback) => setback,
            };
            end.run_until_cancelled(sleep(attempts.failed(&setback)))
                .await;
        }
    }

    /// Writes the position that shuts out any earlier edge. Also says whether the source has never run.
    async fn take_over(&self) -> Result<(Ledger, bool), Setback> {
        let Context {
            name,
            source,
            journal,
            ..
        } = &*self.context;
        let Resumed {
            mut writer,
            position,
            ahead,
        } = journal
            .sources()
            .resume::<Position>(name, &self.lease, &self.health)
            .await?;
        let (is_new, now) = (position.is_none() && ahead.is_none(), Timestamp::now());
        if is_new {
            self.await_listeners().await?;
        }
        if ahead.is_some() {
            self.context.lost_position(
                "the journal is behind its checkpoint, so NATS has lost data; reconciling",
            );
        }
        let position = match (position, ahead) {
            (None, None) => Position::first(source, now),
            (Some(position), None) => position,
            (Some(mut position), Some(ahead)) => {
                position.org = position.org.or(ahead.org);
                position.entities.extend(ahead.entities);
                position
                    .reconciles
                    .add(Run::since(Reason::Recovery, position.reached()));
                position
            }
            // Nothing says how old the lost events were.
            (None, Some(mut checkpoint)) => {
                checkpoint.reconciles.add(Run::all(Reason::Recovery, now));
                checkpoint
            }
        };
        writer.append([], &position).await?;
        Ok((
            Ledger {
                writer,
                position,
                last_write: Duration::ZERO,
                metrics: self.context.metrics.clone(),
            },
            is_new,
        ))
    }

    /// A new source's first events must not pass by a route that it has just been added to.
    async fn await_listeners(&self) -> Result<(), Setback> {
        let Context { name, journal, .. } = &*self.context;
        for route in journal
            .routes()
            .list()
            .await?
            .iter()
            .filter(|route| !route.removed)
        {
            if !journal.routes().is_listening(route, name).await? {
                let cause = format!(
                    "it begins once every worker knows that route {} reads it",
                    route.name
                );
                return Err(Setback::new(Retry::Soon, cause));
            }
        }
        Ok(())
    }

    async fn serve(
        &self,
        ledger: &mut Ledger,
        is_new: bool,
        attempts: &mut Attempts,
    ) -> Result<Infallible, Setback> {
        let mut is_new = is_new;
        let sources = loop {
            let mut position = ledger.position.clone();
            match self.open(&mut position, std::mem::take(&mut is_new)).await {
                Ok(sources) => {
                    break ledger
                        .store(no_events(), position)
                        .await
                        .map(|()| sources)?;
                }
                Err(setback) => sleep(attempts.failed(&setback)).await,
            }
        };
        attempts.succeeded();
        let reader = |source: Box<dyn Source>| Reader {
            attempts: self.attempts(source.label()),
            source,
            rests_until: None,
            gives_way_until: Instant::now(),
        };
        let mut readers: Vec<Reader> = sources.into_iter().map(reader).collect();
        loop {
            readers.sort_by_key(|reader| reader.gives_way_until);
            let credit = credit(*self.fill.borrow(), ledger.last_write);
            let waits = readers
                .iter_mut()
                .map(|reader| Box::pin(reader.ready(&ledger.position, credit)));
            let (ready, index, _) = select_all(waits).await;
            match ready {
                Ok(()) => readers[index].take_turn(ledger).await?,
                Err(setback) => readers[index].rest(setback)?,
            }
        }
    }

    async fn open(
        &self,
        position: &mut Position,
        is_new: bool,
    ) -> Result<Vec<Box<dyn Source>>, Setback> {
        let Context {
            name,
            source,
            journal,
            ..
        } = &*self.context;
        let rule = source.key.rule();
        if position.key_rule != rule {
            if let Some(route) = journal.retention().busy_route(name).await? {
                let cause = format!(
                    "its key has changed while route {route} has a backlog or parked events, which would break their \
                     order; capture waits until they are delivered or discarded, or the earlier key is put back"
                );
                return Err(Setback::new(Retry::Soon, cause));
            }
            journal
                .parents()
                .forget(name, &std::mem::replace(&mut position.key_rule, rule))
                .await?;
        }
        kinds::open(&self.context, position, is_new).await
    }

    fn attempts(&self, label: &str) -> Attempts {
        Attempts {
            notice: self.health.reporter(match label.strip_prefix(", ") {
                Some(part) => handoff_journal::Component::source(&self.context.name).part(part),
                None => handoff_journal::Component::source(&self.context.name),
            }),
            failures: 0,
        }
    }
}

impl Ledger {
    async fn store(&mut self, events: Events, mut position: Position) -> Result<(), Setback> {
        let (mut events, began) = (
            self.metrics.intake(events, &self.position, &mut position),
            Instant::now(),
        );
        if !events.is_empty() || position != self.position {
            self.writer
                .append(&mut events, &position)
                .await
                .map(|new| events.stored(new))?;
            (self.position, self.last_write) = (position, began.elapsed());
        }
        Ok(())
    }
}

impl Attempts {
    /// Gives how long to wait.
    fn failed(&mut self, setback: &Setback) -> Duration {
        self.notice.raise(&setback.cause);
        self.failures = self.failures.saturating_add(1);
        setback.wait(self.failures - 1)
    }

    fn succeeded(&mut self) {
        self.notice.clear();
        self.failures = 0;
    }
}

impl Reader {
    async fn ready(&mut self, position: &Position, credit: u32) -> Result<(), Setback> {
        if let Some(until) = self.rests_until.filter(|until| *until > Instant::now()) {
            sleep_until(until).await;
        }
        self.source.ready(position, credit).await
    }

    /// An error ends this opening of the source.
    async fn take_turn(&mut self, ledger: &mut Ledger) -> Result<(), Setback> {
        let (mut position, began) = (ledger.position.clone(), Instant::now());
        let events = match self.source.read(&mut position).await {
            Ok(events) => events,
            Err(setback) => return self.rest(setback),
        };
        let is_healthy = events.is_some();
        let mut storing = pin!(ledger.store(events.unwrap_or_else(no_events), position));
        tokio::select! {
            biased;
            stored = &mut storing => stored?,
            () = self.source.read_ahead() => storing.await?,
        }
        self.gives_way_until = Instant::now() + began.elapsed();
        match self.source.stored().await {
            Ok(()) if is_healthy => self.attempts.succeeded(),
            Ok(()) => {}
            Err(setback) => self.rest(setback)?,
        }
        Ok(())
    }

    fn rest(&mut self, setback: Setback) -> Result<(), Setback> {
        if setback.retry == Retry::Reopen {
            return Err(setback);
        }
        let until = Instant::now() + self.attempts.failed(&setback);
        (self.rests_until, self.gives_way_until) = (Some(until), until);
        Ok(())
    }
}

/// Fewer as the journal fills or slows. While a write fails, nothing is asked for beyond the next turn.
fn credit(fill: f64, last_write: Duration) -> u32 {
    let room = ((1.0 - fill) / (1.0 - CROWDED)).min(1.0);
    let speed = SLOW_WRITE.div_duration_f64(last_write.max(SLOW_WRITE));
    ((f64::from(MAX_CREDIT) * room * speed).round() as u32).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credit_shrinks_as_the_journal_fills_or_slows() {
        let (quick, slow) = (Duration::from_millis(5), Duration::from_secs(4));
        assert_eq!(
            [
                credit(0.5, quick),
                credit(0.9, quick),
                credit(0.5, slow),
                credit(1.0, slow)
            ],
            [100, 50, 25, 1]
        );
    }
}
