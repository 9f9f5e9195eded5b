//! What a call attends to whenever its loop waits: its children, its session's inbox and watchers,
//! and answers that come while it runs.

use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use invocant_context::unwind::catch;
use invocant_context::{InvokeContext, Metrics};

use super::agent::ActiveAgent;
use super::answer_checks::{check_answer, check_fit, guardrails_for};
use super::background::Background;
use super::desk::Progress;
use super::journal::Ledger;
use super::remote::Remote;
use crate::BoxFuture;
use crate::call_state::{CallState, is_over};
use crate::children::{Pace, Terms};
use crate::error::{Failure, Refusal, StoreError};
use crate::event::EventKind;
use crate::log::{Answer, Fact, Item, State, child_report};
use crate::reporter::Reporter;
use crate::store::inbox::Items;

/// An answer, what the guardrails say of it, and what the session's inbox had just before.
type Checked = (String, Answer, Result<Option<Refusal>, Refusal>, Result<Items, StoreError>);

pub(super) struct Upkeep {
    pub(super) progress: Arc<Progress>,
    /// What the call's own children get, if their tool can resume them.
    pub(super) terms: Terms,
    /// How many answers it has taken in this invocation.
    pub(super) answers: u64,
    pub(super) remote: Option<Box<Remote>>,
    background: Option<Box<Background>>,
    /// The answer that is with the guardrails.
    checking: Option<BoxFuture<'static, Checked>>,
}

impl Upkeep {
    pub(super) fn new() -> Self {
        let terms = Terms {
            can_resume: false,
            is_durable: false,
            is_under_engine: false,
            pace: Pace::ToItsEnd,
        };
        Self {
            progress: Arc::default(),
            terms,
            answers: 0,
            remote: None,
            background: None,
            checking: None,
        }
    }

    /// Whether something is under way that may let a tool call go on.
    pub(super) fn is_busy(&self) -> bool {
        self.checking.is_some()
            || self.background.as_ref().is_some_and(|children| children.is_busy())
    }

    /// Records what has come, and says whether that was an answer or the end of a background child.
    pub(super) fn poll_news(
        &mut self,
        agent: &ActiveAgent,
        ledger: &mut Ledger<'_>,
        reporter: &Reporter,
        cx: &mut Context<'_>,
    ) -> bool {
        let (context, answers) = (&reporter.context, self.answers);
        self.hear_parent(ledger, context, cx.waker());
        self.hear_controls(agent, ledger, reporter, cx);
        self.hear_inbox(ledger, reporter);
        let has_ended = self.run_background(agent, ledger, context, cx);
        let has_children = ledger.state.batch.is_open() || self.background.is_some();
        take_mail(ledger, context, has_children.then(|| cx.waker()));
        has_ended || self.answers > answers
    }

    /// Ready when every entry so far is saved. The children then go on, and new requests are shown.
    pub(super) fn poll_save(
        &mut self,
        ledger: &mut Ledger<'_>,
        reporter: &Reporter,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Failure>> {
        let saved = ledger.poll_save(reporter, cx);
        // An append tells of the items that came before it, so they are looked for after it.
        let mut read = Poll::Ready(Ok(()));
        if let Some(remote) = &mut self.remote {
            remote.show(ledger.version(), reporter, cx);
            read = remote.poll_read(ledger.state, cx);
        }
        let saved = match (saved, read) {
            (Poll::Ready(Err(failure)), _) | (_, Poll::Ready(Err(failure))) => Err(failure),
            (Poll::Ready(Ok(())), Poll::Ready(Ok(()))) => Ok(()),
            _ => return Poll::Pending,
        };
        let is_saved = saved.is_ok() && ledger.is_saved();
        if !is_saved || ledger.state.has_had_children() {
            CallState::of(&reporter.context).inspect(|call| call.mail.confirm(is_saved));
        }
        if is_saved && std::mem::take(ledger.requests_changed) && ledger.parent.is_none() {
            let (new, gone) = self.progress.desk.show(&ledger.state.pending(), cx.waker());
            gone.into_iter()
                .for_each(|id| reporter.emit(|| EventKind::RequestEnded { id, answer: None }));
            new.into_iter().for_each(|request| reporter.emit(|| EventKind::Request { request }));
        }
        Poll::Ready(saved)
    }

    /// Drops what is under way. Each background child sends its last step as it goes.
    pub(super) fn stop(&mut self) {
        drop(catch(|| (self.background, self.checking) = (None, None)));
    }

    fn hear_parent(&mut self, ledger: &mut Ledger<'_>, context: &InvokeContext, waker: &Waker) {
        let Some(parent) = &mut ledger.parent else { return };
        for fact in parent.new_answers(waker) {
            if matches!(&fact, Fact::Answered { id, .. } if ledger.state.is_open_request(id)) {
                ledger.record_from_parent(fact.clone());
                self.pass_down(fact, context);
            }
        }
    }

    fn hear_controls(
        &mut self,
        agent: &ActiveAgent,
        ledger: &mut Ledger<'_>,
        reporter: &Reporter,
        cx: &mut Context<'_>,
    ) {
        loop {
            if self.checking.is_none() {
                let Some((id, mut answer)) = self.progress.desk.take(cx.waker()) else { return };
                let guardrails = guardrails_for(agent, ledger.state, &id);
                // The first answer wins, also one in the inbox that the call has not heard of yet.
                let reading = self.remote.as_ref().map(|remote| remote.read());
                self.checking = Some(Box::pin(async move {
                    let posted = match reading {
                        Some(reading) => reading.await,
                        None => Ok(Items::default()),
                    };
                    let checked = check_answer(&guardrails, &mut answer).await;
                    (id, answer, checked, posted)
                }));
            }
            let polled = self.checking.as_mut().map(|checking| checking.as_mut().poll(cx));
            let Some(Poll::Ready((id, answer, checked, posted))) = polled else { return };
            self.checking = None;
            match (&mut self.remote, posted) {
                (Some(remote), Ok(items)) => remote.learn(&items),
                (Some(remote), Err(error)) => return remote.fail(error),
                (None, _) => {}
            }
            self.hear_inbox(ledger, reporter);
            let refuse = |reason| reporter.emit(|| EventKind::Refused { reason });
            let fits = check_fit(agent, ledger.state, &id, &answer)
                .map_err(|misfit| misfit.message.clone());
            match fits.and(checked.map_err(|refusal| refusal.to_string())) {
                Ok(of_reason) => {
                    of_reason.into_iter().for_each(|refusal| refuse(refusal.to_string()));
                    self.take_answer(id, answer, ledger, reporter);
                }
                Err(reason) => {
                    refuse(reason);
                    self.progress.desk.reopen(&id);
                    *ledger.requests_changed = true;
                }
            }
        }
    }

    /// Whether an answer waits in the session's inbox.
    pub(super) fn has_posted_answer(&self, state: &State) -> bool {
        self.remote.as_ref().is_some_and(|remote| remote.has(state, is_answer))
    }

    fn hear_inbox(&mut self, ledger: &mut Ledger<'_>, reporter: &Reporter) {
        self.remote.iter_mut().for_each(|remote| remote.drop_stale(ledger));
        while let Some(remote) = &mut self.remote
            && let Some((item, Item::Answer { id, answer, .. })) =
                remote.take(ledger.state, is_answer)
        {
            ledger.record(Fact::Took { item });
            self.take_answer(id, answer, ledger, reporter);
        }
    }

    /// Records an answer that has passed the guardrails, unless its request has gone meanwhile.
    fn take_answer(
        &mut self,
        id: String,
        answer: Answer,
        ledger: &mut Ledger<'_>,
        reporter: &Reporter,
    ) {
        if !ledger.state.is_open_request(&id) {
            return;
        }
        let fact = Fact::answered(id.clone(), answer.clone());
        ledger.record(fact.clone());
        self.pass_down(fact, &reporter.context);
        self.progress.desk.settle(&id, &answer);
        reporter.emit(|| EventKind::RequestEnded { id, answer: Some(answer) });
    }

    /// Whatever a child then does is recorded after the answer, so the answer is saved first.
    fn pass_down(&mut self, answer: Fact, context: &InvokeContext) {
        self.answers += 1;
        CallState::of(context).inspect(|call| call.mail.pass_answer(answer));
    }

    /// Says whether a child has ended.
    fn run_background(
        &mut self,
        agent: &ActiveAgent,
        ledger: &mut Ledger<'_>,
        context: &InvokeContext,
        cx: &Context<'_>,
    ) -> bool {
        let mut has_ended = false;
        while !ledger.state.tree().background.is_empty() {
            let background = self.background.get_or_insert_with(Background::new);
            let left =
                background.poll((agent, context), ledger.state, (self.terms, self.answers), cx);
            // A child that failed only because this call was stopped can go on later.
            if left.is_empty() || is_over(context) {
                break;
            }
            take_mail(ledger, context, None);
            for (id, output) in left {
                let Some((child, output)) = ledger.state.tree().children.get(&id).zip(output)
                else {
                    continue;
                };
                let result = Arc::new(child_report::result_of(child, output));
                ledger.record(Fact::Used { used: Arc::new(ledger.used(context)) });
                ledger.record(Fact::ChildEnded { id, result });
                has_ended = true;
            }
        }
        has_ended
    }
}

fn is_answer(item: &Item) -> bool {
    matches!(item, Item::Answer { .. })
}

/// Records the values that tools have set, and the steps that children have sent.
pub(super) fn take_mail(ledger: &mut Ledger<'_>, context: &InvokeContext, waker: Option<&Waker>) {
    let Some(call) = CallState::of(context) else { return };
    let facts = call.mail.take(waker);
    for (key, value) in invocant_context::kept_values::take_changes(&call.values) {
        ledger.record(Fact::ValueSet { key, value });
    }
    for mut fact in facts {
        if let Fact::Child { used, .. } = &mut fact {
            let now = ledger.used(context);
            let logged = ledger.state.call.as_ref().and_then(|call| call.used.as_deref().copied());
            let spent = |used: Metrics| {
                (used.llm_calls(), used.input_tokens(), used.output_tokens(), used.cost())
            };
            *used = (spent(now) != spent(logged.unwrap_or_default())).then(|| Arc::new(now));
        }
        ledger.record(fact);
    }
}
