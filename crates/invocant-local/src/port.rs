//! One run of a local function, from both ends: the call that waits, and the scope that runs it.

use std::any::Any;
use std::fmt;
use std::future::poll_fn;
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use asyncband::oneshot::{self, Recv, Sender};
use invocant_core::{InvokeContext, with_context, without_context};
use tracing::{Instrument, Span};

use crate::mailbox::{Id, Mailbox};

/// Why a local function gave no output.
#[derive(Clone, Copy)]
pub(crate) enum Lost {
    NeverStarted,
    ScopeDropped,
    Cancelled,
}

impl fmt::Display for Lost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NeverStarted => "not run: its LocalScope has been dropped",
            Self::ScopeDropped => "interrupted, may have taken effect: its LocalScope was dropped",
            Self::Cancelled => "interrupted, may have taken effect",
        })
    }
}

/// The inner error is a panic.
type Outcome<O> = Result<Result<O, Box<dyn Any + Send>>, Lost>;

/// A guard for a function or a run in the scope. Dropping it tells the scope to drop that too.
struct Claim {
    mailbox: Arc<Mailbox>,
    id: Id,
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.mailbox.abandon(self.id);
    }
}

/// The way to a local function from `I` to `O`, for any thread.
pub(crate) struct Port<I, O>(Arc<Claim>, PhantomData<fn(I) -> O>);

impl<I: Send + 'static, O: Send + 'static> Port<I, O> {
    pub(crate) fn new(mailbox: Arc<Mailbox>, id: Id) -> Self {
        Self(Arc::new(Claim { mailbox, id }), PhantomData)
    }

    /// Asks for a run in the current context. Dropping the future cancels it.
    pub(crate) fn call(&self, input: I) -> Waiting<O> {
        let (sender, receiver) = oneshot::channel();
        let (context, span) = (InvokeContext::try_current(), Span::current());
        // Work that a finished call leaves behind, such as a clean-up, is not cancelled with it.
        let follows_call = context.as_ref().is_some_and(|context| !context.is_cancelled());
        let reply = ReplyTo { sender: Some(sender), otherwise: Lost::NeverStarted };
        let request = Request { input, context, follows_call, span, reply };
        let mailbox = self.0.mailbox.clone();
        let id = mailbox.post(self.0.id, Box::new(request));
        Waiting {
            receiver: receiver.into_future(),
            _run: Claim { mailbox, id },
            _function: self.0.clone(),
        }
    }
}

/// The call's end of a run.
pub(crate) struct Waiting<O> {
    receiver: Recv<Outcome<O>>,
    _run: Claim,
    _function: Arc<Claim>,
}

impl<O> Future for Waiting<O> {
    type Output = Result<O, Lost>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        // A panic goes on in the call, which then treats it as that of any tool or model.
        let output =
            ready!(Pin::new(&mut self.receiver).poll(cx)).unwrap_or(Err(Lost::ScopeDropped))?;
        Poll::Ready(Ok(output.unwrap_or_else(|panic| resume_unwind(panic))))
    }
}

/// The scope's end of a run.
pub(crate) struct Request<I, O> {
    input: I,
    context: Option<InvokeContext>,
    follows_call: bool,
    span: Span,
    reply: ReplyTo<O>,
}

impl<I, O> Request<I, O> {
    pub(crate) async fn run(self, function: Rc<impl AsyncFn(I) -> O>) {
        let Self { input, context, follows_call, span, mut reply } = self;
        reply.otherwise = Lost::ScopeDropped;
        let call = context.clone().filter(|_| follows_call);
        let running = async { function(input).await }.instrument(span);
        let mut running = pin!(Some(match context {
            Some(context) => with_context(context, running),
            None => without_context(running),
        }));
        let outcome = poll_fn(|cx| {
            // The call may be on another thread, and not yet have seen that it is cancelled.
            let is_cancelled = call.as_ref().is_some_and(InvokeContext::is_cancelled);
            let Some(running) = running.as_mut().as_pin_mut().filter(|_| !is_cancelled) else {
                return Poll::Ready(Err(Lost::Cancelled));
            };
            match catch_unwind(AssertUnwindSafe(|| running.poll(cx))) {
                Ok(poll) => poll.map(|output| Ok(Ok(output))),
                Err(panic) => Poll::Ready(Ok(Err(panic))),
            }
        })
        .await;
        drop(catch_unwind(AssertUnwindSafe(|| running.set(None))));
        reply.send(outcome);
    }
}

/// Answers from its destructor if nothing else did, so that a call never hangs.
struct ReplyTo<O> {
    sender: Option<Sender<Outcome<O>>>,
    otherwise: Lost,
}

impl<O> ReplyTo<O> {
    fn send(&mut self, outcome: Outcome<O>) {
        if let Some(sender) = self.sender.take() {
            // It fails only if the call has stopped waiting.
            drop(sender.send(outcome));
        }
    }
}

impl<O> Drop for ReplyTo<O> {
    fn drop(&mut self) {
        self.send(Err(self.otherwise));
    }
}
