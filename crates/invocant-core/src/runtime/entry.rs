//! From an invocation to a call. All that a call takes from outside, it takes here.

use std::mem;
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::Runtime;
use super::invocation::{Invocation, Options, Origin};
use crate::agent::Target;
use crate::boxed::boxed;
use crate::call::{ActiveAgent, Call, CallOptions, OutputMode, Run, Shared, settle};
use crate::context::{
    CallParts, Checks, Deadline, Environment, InvokeContext, Parts, Reporter, Settings,
};
use crate::error::{Failure, InvokeErrorKind};
use crate::hook::Hook;
use crate::id::CallId;
use crate::list::List;
use crate::log::HookSource;
use crate::metrics::Meter;
use crate::queue::Queues;
use crate::spawner::HAS_SYSTEM;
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
        let replaced_extensions = settings.extensions.count_replaced(&self.0.extensions);
        if let Some(above) = given.as_ref().and_then(InvokeContext::call) {
            let Checks { hooks, hidden_tools } = above.checks.lock().clone();
            let overrides = options.overrides.get_or_insert_default();
            overrides.inherited_hooks = hooks;
            overrides.tools.hide(hidden_tools);
        }
        let ambient = InvokeContext::try_current();
        let mut callers = Callers::default();
        for caller in [&ambient, &given].into_iter().flatten() {
            callers.add(caller, &self.0);
        }
        let stored = settings.session_id.as_ref().filter(|session| {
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
        options.token.as_ref().inspect(|given| token.attach_to(given));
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
        let listener = invocation.0.listener.map(Arc::from);
        // The queues in a call's context are that call's own.
        let supplied = given.clone().filter(|given| parent.is_none() && given.call().is_none());
        let id = CallId(environment.executor().random());
        let caller = ambient.filter(|_| parent.is_none());
        // The new call's first step is the one that is counted here.
        let steps = caller.map_or(0, |caller| caller.count_step().wrapping_sub(1));
        let above = given.map(|context| context.parts().meter.clone());
        let context = InvokeContext::from_parts(Parts {
            settings,
            meter: Meter::for_call(invocation.0.budget, above, shard.totals.clone()),
            queues: Queues::for_call(),
            call: Some(CallParts {
                id,
                token: token.clone(),
                deadline: timeout
                    .map(|timeout| Box::new(Deadline::after(timeout, environment.clone()))),
                parent,
                listener: listener.as_ref().map(Arc::downgrade),
                hears_children: invocation.0.hears_children,
                depth: callers.depth,
                steps: steps.into(),
                held: callers.held,
                checks: Default::default(),
                environment: environment.clone(),
            }),
        });

        let registration = shard.admit(id, &token, callers.runs_here);
        let Options { agent, overrides, conversation, input, variables, .. } = invocation.0;
        let named = self.0.catalog.agent(&agent);
        let options = CallOptions {
            supplied,
            variables,
            hooks,
            replaced_extensions,
            handoff_enabled: invocation.0.handoff_enabled,
            resumes_agent: invocation.0.resumes_agent,
            uses_history,
            has_guardrails: named.as_ref().is_ok_and(|agent| !agent.0.guardrails.is_empty()),
        };
        let reporter = Reporter::new(context, listener);
        let mut call = boxed(|| Call::new(Run::new(reporter, input, output, options), token));
        if let Some(conversation) = conversation {
            call.run.go_on_from(conversation);
        }
        match admission(registration.is_some(), callers.depth, driver, timeout, environment)
            .and(named)
        {
            Ok(named) => {
                let active =
                    ActiveAgent::new(self.0.clone(), named.clone(), overrides.map(Arc::from));
                active.pass_checks_down(call.run.context());
                call.agent = Some(active.found_by_id(matches!(agent.0, Target::Id(_))));
                (call.registration, call.span) = (registration, trace::current_span());
            }
            Err(refusal) => call.failure = settle(&call.token, Err(refusal)),
        }
        call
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
        let defaults = self.0.defaults.load();
        let base = match &options.origin {
            Origin::Runtime => Settings::clone(&defaults),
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
            hooks: match base.skips_runtime_hooks {
                true => base.hooks,
                false => {
                    let hooks = Hook::distinct(defaults.hooks.iter().chain(base.hooks.iter()));
                    hooks.into_iter().cloned().collect()
                }
            },
            skips_runtime_hooks: base.skips_runtime_hooks,
            appendix: options.appendix.take().or(base.appendix),
            extensions: mem::take(&mut options.extensions)
                .over(&base.extensions)
                .over(&self.0.extensions),
        }
    }
}

impl Callers {
    fn add(&mut self, context: &InvokeContext, runtime: &Arc<Shared>) {
        let Some(caller) = context.call() else { return };
        self.depth = self.depth.max(caller.depth.saturating_add(1));
        // A caller that has ended holds nothing, and waits for nobody.
        if !caller.token.is_cancelled() {
            let new = caller.held.iter().filter(|session| !self.held.contains(session));
            self.held = self.held.iter().chain(new).cloned().collect();
            let theirs = caller.environment.private.get::<Weak<Shared>>();
            self.runs_here |= theirs.is_some_and(|theirs| theirs.as_ptr() == Arc::as_ptr(runtime));
        }
    }
}

fn admission(
    is_registered: bool,
    depth: u8,
    driver: Driver,
    timeout: Option<Duration>,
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
    } else if !HAS_SYSTEM && timeout.is_some() && environment.executor.is_none() {
        InvokeErrorKind::NoExecutor.because(
            "a timeout needs a clock, and on this target only an executor has one: add one with \
             Runtime::builder().executor(..)",
        )
    } else {
        return Ok(());
    })
}
