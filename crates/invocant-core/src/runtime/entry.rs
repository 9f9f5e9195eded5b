//! From an invocation to a call. All that a call takes from outside, it takes here.

use std::mem;
use std::sync::{Arc, Weak};

use tracing::Span;

use super::Runtime;
use super::invocation::{Invocation, Options, Origin};
use crate::call::{ActiveAgent, Call, CallOptions, OutputMode, Run, Shared, settle};
use crate::context::{CallParts, Deadline, Environment, InvokeContext, Parts, Reporter, Settings};
use crate::error::{Failure, InvokeErrorKind};
use crate::hook::Hook;
use crate::id::CallId;
use crate::list::List;
use crate::log::HookSource;
use crate::metrics::Meter;
use crate::queue::MessageQueue;
use crate::token::CancellationToken;
use crate::trace;

/// How many calls may stand above one.
const MAX_DEPTH: u8 = 16;

/// What polls the call.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Driver {
    Future,
    Stream,
    Task,
}

/// What a call takes from the calls that it was started in, or was given the context of.
#[derive(Default)]
struct Callers {
    depth: u8,
    held: List<Arc<str>>,
    runs_here: bool,
}

impl Runtime {
    pub(super) fn enter(
        &self,
        mut invocation: Invocation,
        output: OutputMode,
        driver: Driver,
    ) -> Box<Call> {
        let options = &mut invocation.0;
        let shard = self.0.registry.local_shard();
        let environment = &shard.environment;
        let (given, parent) = match &options.origin {
            Origin::Runtime => (None, None),
            Origin::Supplied(context) => (Some(context.clone()), None),
            Origin::Parent(context) => (Some(context.clone()), Some(context.clone())),
        };
        let settings = self.settings(options);
        let hooks = self.hook_source(&settings, &options.origin);
        let mut callers = Callers::of(given.as_ref(), &self.0);
        let stored = settings.session().filter(|session| {
            let is_own = options.conversation.is_none()
                && parent.is_none()
                && !callers.held.contains(session);
            is_own && self.0.history.is_some()
        });
        let uses_history = stored.is_some();
        if let Some(session) = stored {
            callers.held = callers.held.with(session.clone());
        }

        let token = CancellationToken::new();
        options.token.take().inspect(|given| token.attach_to(given));
        let mut timeout = options.timeout;
        if let Some(parent) = parent.as_ref().and_then(InvokeContext::call) {
            token.attach_to(&parent.token);
            timeout = timeout
                .into_iter()
                .chain(parent.deadline.as_deref().map(Deadline::remaining))
                .min();
        }
        if driver == Driver::Stream {
            options.listener.get_or_insert_default().streams = true;
        }
        let listener = options.listener.take().map(Arc::from);
        // The queues in a call's context are that call's own.
        let supplied = given.clone().filter(|given| parent.is_none() && given.call().is_none());
        let id = CallId(environment.executor().random());
        let caller = InvokeContext::try_current().filter(|_| parent.is_none());
        // Its first step is the one that is counted here.
        let steps = caller.map_or(0, |caller| caller.count_step().wrapping_sub(1));
        let (steering, followup) = MessageQueue::pair();
        let above = given.map(|context| context.parts().meter.clone());
        let context = InvokeContext::from_parts(Parts {
            settings,
            meter: Meter::for_call(options.budget, above, shard.totals.clone()),
            steering,
            followup,
            call: Some(CallParts {
                id,
                token: token.clone(),
                deadline: timeout
                    .map(|timeout| Box::new(Deadline::after(timeout, environment.clone()))),
                parent,
                listener: listener.as_ref().map(Arc::downgrade),
                hears_children: options.hears_children,
                depth: callers.depth,
                steps: steps.into(),
                held: callers.held,
                environment: environment.clone(),
            }),
        });

        let registration = shard.admit(id, &token, callers.runs_here);
        let named = self.0.catalog.agent(&options.agent);
        let has_guardrails = named.as_ref().is_ok_and(|agent| !agent.0.guardrails.is_empty());
        let agent = admission(registration.is_some(), callers.depth, driver, environment)
            .and(named.cloned());
        let (agent, failure) = match agent {
            Ok(agent) => (Some(agent), None),
            Err(refusal) => (None, settle(&token, Err(refusal))),
        };
        let overrides = options.overrides.take().map(Arc::from);
        let Options { conversation, input, variables, handoff_enabled, resumes_agent, .. } =
            invocation.0;
        let options = CallOptions {
            supplied,
            variables,
            hooks,
            handoff_enabled,
            resumes_agent,
            uses_history,
            has_guardrails,
        };
        let reporter = Reporter::new(context, listener);
        let conversation = conversation.unwrap_or_default();
        Box::new(Call {
            span: if agent.is_some() { trace::current_span() } else { Span::none() },
            registration: registration.filter(|_| agent.is_some()),
            agent: agent.map(|agent| ActiveAgent::new(self.0.clone(), agent, overrides)),
            run: Run::new(reporter, conversation, input, output, options),
            failure,
            token,
            handle: None,
            ended: false,
        })
    }

    fn hook_source(&self, settings: &Settings, origin: &Origin) -> HookSource {
        let is_the_runtimes =
            |hook: &Hook| self.0.defaults.load().hooks.iter().any(|it| it.is(hook));
        if settings.hooks.is_empty() {
            HookSource::None
        } else if matches!(origin, Origin::Runtime) || settings.hooks.iter().all(is_the_runtimes) {
            HookSource::Runtime
        } else {
            HookSource::Own
        }
    }

    fn settings(&self, options: &mut Options) -> Settings {
        let base = match &options.origin {
            Origin::Runtime => Settings::clone(&self.0.defaults.load()),
            Origin::Supplied(context) => context.parts().settings.clone(),
            Origin::Parent(parent) => Settings {
                skills: List::default(),
                appendix: None,
                ..parent.parts().settings.clone()
            },
        };
        Settings {
            session_id: options.session_id.take().or(base.session_id),
            skills: options.skills.take().unwrap_or(base.skills),
            hooks: base.hooks,
            appendix: options.appendix.take().or(base.appendix),
            extensions: mem::take(&mut options.extensions)
                .over(&base.extensions)
                .over(&self.0.extensions),
        }
    }
}

impl Callers {
    fn of(given: Option<&InvokeContext>, runtime: &Arc<Shared>) -> Self {
        let mut callers = Self::default();
        let ambient = InvokeContext::try_current();
        for caller in ambient.iter().chain(given).filter_map(InvokeContext::call) {
            callers.depth = callers.depth.max(caller.depth.saturating_add(1));
            // A caller that has ended holds nothing, and waits for nobody.
            if !caller.token.is_cancelled() {
                let new = caller.held.iter().filter(|session| !callers.held.contains(session));
                callers.held = callers.held.iter().chain(new).cloned().collect();
                let theirs = caller.environment.private.get::<Weak<Shared>>();
                callers.runs_here |=
                    theirs.is_some_and(|theirs| theirs.as_ptr() == Arc::as_ptr(runtime));
            }
        }
        callers
    }
}

fn admission(
    is_registered: bool,
    depth: u8,
    driver: Driver,
    environment: &Environment,
) -> Result<(), Failure> {
    Err(if !is_registered {
        InvokeErrorKind::ShuttingDown.because("the runtime is shutting down and takes no new calls")
    } else if depth > MAX_DEPTH {
        InvokeErrorKind::MaxDepth.because(format_args!(
            "calls are nested more than {MAX_DEPTH} deep: look for agents or tools that call each other without end"
        ))
    } else if driver == Driver::Task && environment.executor.is_none() {
        InvokeErrorKind::NoExecutor.because(
            "invoke_async needs an executor: add one with Runtime::builder().executor(..), such as \
             TokioExecutor::current() or SmolExecutor::global(), or use invoke",
        )
    } else {
        return Ok(());
    })
}
