//! The agent's loop: state, effect, handler, event, state.
//!
//! It reaches the outside only through a [`Journal`], a [`Handler`] and a [`World`], so tests and the
//! simulator run it unchanged. It is no stable API.

mod clerk;
mod desk;
#[cfg(test)]
mod tests;
mod trail;
mod world;

use std::{panic::AssertUnwindSafe, pin::pin, sync::Arc};

use basis_tasks_core::{BlockKind, Step, Timestamp, alarm, chore, interrupts, next};
pub use basis_tasks_core::{CallResult, Effect, Entry, Event, Finished, Reply, State};
use basis_tasks_store::{Error, Journal, Result};
#[doc(hidden)]
pub use clerk::take_mail;
pub(crate) use desk::Desk;
use futures_util::FutureExt;
use tokio::sync::mpsc;
use trail::Trail;
pub use world::{Clock, SystemClock, SystemWorld, Wake, World};

pub use crate::family::{prepare_for, unsent_tidings};

/// Carries out effects.
pub trait Handler {
    /// Answers with the event that the [`Effect`] names, or with [`Event::Blocked`].
    ///
    /// The future is dropped if the task stops wanting the effect. A panic blocks the task.
    fn perform(
        &mut self,
        effect: Effect,
        state: Arc<State>,
        interim: &Interim,
    ) -> impl Future<Output = Event>;

    /// All of `state` is durable, so what only served to recover it may go.
    fn synced(&mut self, _state: &State) {}
}

/// Takes the events of an effect that has more than one.
#[derive(Debug)]
pub struct Interim(mpsc::Sender<Event>);

impl Interim {
    /// The event is appended ahead of the effect's last, unless the effect is dropped first.
    pub async fn record(&self, event: Event) {
        // The loop holds the receiver for as long as the effect lives.
        let _ = self.0.send(event).await;
    }
}

/// Why the loop ended.
#[derive(Debug)]
#[non_exhaustive]
pub enum Ending {
    /// Nothing is left to do until mail comes.
    AtRest,
    /// The world asked it to leave. Work may be left.
    Shutdown,
    /// The handler panicked, or failed again on a task that is already blocked.
    HandlerFailed(String),
    /// The log could not be written. Nothing was done that it does not have.
    StoreFailed(Error),
}

#[derive(Debug)]
#[non_exhaustive]
pub struct Finish {
    pub ending: Ending,
    pub state: State,
}

/// Recovers the task and works until nothing is left. Fails only if the log cannot be loaded.
///
/// `initial` spares the load, for a caller that has done it on this journal.
pub async fn run(
    journal: &mut dyn Journal,
    handler: &mut impl Handler,
    world: &impl World,
    initial: Option<State>,
) -> Result<Finish> {
    let state = initial.map_or_else(|| journal.load(), Ok)?;
    let mut engine = Engine { desk: Desk::new(journal, world, state), world, trail: Trail::default() };
    let ending = engine.live(handler).await.unwrap_or_else(Ending::StoreFailed);
    Ok(Finish { ending, state: engine.desk.into_state() })
}

struct Engine<'a, W> {
    desk: Desk<'a>,
    world: &'a W,
    trail: Trail,
}

impl<W: World> Engine<'_, W> {
    async fn live(&mut self, handler: &mut impl Handler) -> Result<Ending> {
        self.record(Event::RunStarted(self.world.process()))?;
        self.desk.take_mail()?;
        let ending = loop {
            let ending = match self.advance(|state, now| Some(next(state, now)))? {
                Some(Step::Perform(effect)) => self.perform(effect, handler).await?,
                Some(Step::WaitUntil(time)) => {
                    let wake = self.world.sleep(self.desk.time_until(Some(time))).await;
                    self.heed(wake)?
                }
                _ => {
                    self.world.gather_mail();
                    (!self.desk.take_mail()?).then_some(Ending::AtRest)
                }
            };
            if let Some(ending) = ending {
                break ending;
            }
        };
        self.record(Event::RunEnded)?;
        self.desk.sync()?;
        handler.synced(self.desk.state());
        Ok(ending)
    }

    /// Takes the steps that need no handler, and gives the first that does.
    fn advance(&mut self, decide: impl Fn(&State, Timestamp) -> Option<Step>) -> Result<Option<Step>> {
        loop {
            let now = self.desk.now()?;
            match decide(self.desk.state(), now) {
                Some(Step::Record(event)) => self.record(event)?,
                Some(Step::WriteReply(owed)) => self.desk.write_reply(&owed)?,
                Some(Step::Post(dispatch)) => {
                    self.desk.sync()?;
                    self.world.post(&dispatch.to, dispatch.control)?;
                    self.record(dispatch.receipt)?;
                }
                step => {
                    self.desk.publish()?;
                    return Ok(step);
                }
            }
        }
    }

    /// Sees one effect through, and takes mail meanwhile.
    async fn perform(&mut self, effect: Effect, handler: &mut impl Handler) -> Result<Option<Ending>> {
        if effect.needs_sync() {
            self.desk.sync()?;
            handler.synced(self.desk.state());
        }
        self.trail.add("effect", &effect);
        let began = self.desk.share_state();
        let (sender, mut interim_events) = mpsc::channel(64);
        let interim = Interim(sender);
        let outcome = {
            let work = async { handler.perform(effect.clone(), began.clone(), &interim).await };
            let mut work = pin!(AssertUnwindSafe(work).catch_unwind());
            loop {
                tokio::select! {
                    biased;
                    wake = self.world.sleep(self.desk.time_until(None)) => {
                        if let Some(ending) = self.heed(wake)? {
                            return Ok(Some(ending));
                        }
                    }
                    Some(event) = interim_events.recv() => self.record(event)?,
                    outcome = &mut work => break outcome,
                }
                self.advance(chore)?;
                if interrupts(&began, self.desk.state(), &effect) {
                    return Ok(None);
                }
            }
        };
        // With no other holder, the state is changed in place rather than copied.
        drop((began, effect));
        while let Ok(event) = interim_events.try_recv() {
            self.record(event)?;
        }
        match outcome {
            Ok(event) => self.conclude(event),
            Err(panic) => {
                let cause = format!("internal error: the handler panicked: {}", trail::panic_text(&*panic));
                self.trail.add("panic", &cause);
                self.world.keep_trace(&self.trail.text());
                self.conclude(Event::blocked(BlockKind::Error, &cause))?;
                Ok(Some(Ending::HandlerFailed(cause)))
            }
        }
    }

    /// Some effects go on while a task is blocked. If one of those fails, trying again at once would spin.
    fn conclude(&mut self, event: Event) -> Result<Option<Ending>> {
        match event {
            Event::Blocked(block) | Event::CommandDropped { block: Some(block), .. }
                if self.desk.state().life.block.is_some() =>
            {
                Ok(Some(Ending::HandlerFailed(block.reason)))
            }
            event => self.record(event).map(|()| None),
        }
    }

    fn heed(&mut self, wake: Wake) -> Result<Option<Ending>> {
        match wake {
            Wake::Shutdown => Ok(Some(Ending::Shutdown)),
            Wake::Mail => self.desk.take_mail().map(|_| None),
            Wake::Alarm => Ok(None),
        }
    }

    fn record(&mut self, event: Event) -> Result<()> {
        self.trail.add("event", &event);
        if matches!(event, Event::Blocked(_)) && self.desk.state().is_at_turn_cap() {
            self.world.keep_trace(&self.trail.text());
        }
        // A person will name the call by its reply's number, which a power cut must not give to another.
        if matches!(&event, Event::Blocked(it) if matches!(it.on, BlockKind::Approval | BlockKind::Question))
        {
            self.desk.sync()?;
        }
        self.desk.record(event)
    }
}

impl Desk<'_> {
    /// How long the loop may sleep: until `time`, or until a chore may be due.
    fn time_until(&self, time: Option<Timestamp>) -> Option<basis_tasks_core::Span> {
        time.into_iter().chain(alarm(self.state())).min().map(|time| time.since(self.clock().now()))
    }
}
