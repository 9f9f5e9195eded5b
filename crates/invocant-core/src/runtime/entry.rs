//! From an invocation to a call. All that a call takes from outside, it takes here.

use std::sync::Arc;

use invocant_context::{InvokeContext, InvokeContextBuilder};

use super::future::InvokeFuture;
use super::invocation::{Invocation, Options, Origin};
use crate::call::{ActiveAgent, Call, CallOptions, OutputMode, Run, RunningCall, Shared};
use crate::call_state::{CallState, Checks, has_clock};
use crate::error::{Failure, InvokeErrorKind};
use crate::log::{Command, HookSource};
use crate::reporter::Reporter;

/// How many calls may stand above one.
const MAX_DEPTH: u8 = 16;

/// What a call takes from the calls that it was started in, or was given the context of.
#[derive(Default)]
struct Callers {
    depth: u8,
    held: Vec<String>,
    runs_here: bool,
}

pub(super) fn enter<T>(
    shared: &Arc<Shared>,
    invocation: Invocation,
    output: OutputMode,
) -> InvokeFuture<T> {
    let mut options = invocation.0;
    let (given, parent) = match &options.origin {
        Origin::Runtime => (None, None),
        Origin::Supplied(context) => (Some(context.clone()), None),
        Origin::Parent(context) => (Some(context.clone()), Some(context.clone())),
    };
    if let Some(above) = given.as_ref().and_then(CallState::of) {
        let Checks { hooks, hidden_tools } = above.checks.lock().clone();
        let overrides = options.overrides.get_or_insert_default();
        overrides.inherited_hooks = hooks;
        overrides.tools.hide(hidden_tools);
    }
    let ambient = InvokeContext::try_current();
    let mut callers = Callers::default();
    [&ambient, &given].into_iter().flatten().for_each(|caller| callers.add(caller, shared));

    // The session is read once, since another thread may change the runtime's meanwhile.
    let session = options.session_id.clone().or_else(|| match &given {
        Some(given) => given.given_session_id().map(str::to_owned),
        None => shared.defaults.load().session_id.clone(),
    });
    let stored = session.as_ref().filter(|session| {
        let is_own = options.conversation.is_none() && parent.is_none();
        is_own && !callers.held.contains(session) && shared.history.is_some()
    });
    callers.held.extend(stored.cloned());

    // The queues in a call's context are that call's own.
    let supplied = given.filter(|given| parent.is_none() && CallState::of(given).is_none());
    // The new call's first step is the one that is counted here.
    let caller = ambient.filter(|_| parent.is_none());
    let steps = caller.map_or(0, |caller| CallState::count_step(&caller).wrapping_sub(1));
    options.session_id = session.clone();
    let context = context_for(shared, &options);
    let listener = Arc::new(options.listener);
    let state = CallState {
        parent,
        listener: Arc::downgrade(&listener),
        hears_children: options.hears_children,
        depth: callers.depth,
        steps: steps.into(),
        held: callers.held,
        checks: Default::default(),
        mail: Default::default(),
        values: Default::default(),
        parked: Default::default(),
        is_task: false.into(),
        runtime: Arc::<Shared>::downgrade(shared),
        prices: shared.prices.clone(),
        traces_contents: shared.traces_contents,
    };
    let open = Arc::new(context.slot(Arc::new(state)).begin_call());
    let context = open.context().clone();

    let running = RunningCall { call: open.clone(), is_stored: stored.is_some() };
    let registration = shared.registry.admit(running, callers.runs_here);
    let named = shared.catalog.agent(&options.agent);
    let call_options = CallOptions {
        agent: options.agent.clone(),
        supplied,
        answer_wait: options.answer_wait,
        variables: options.variables,
        hooks: hook_source(shared, &context, &options.origin),
        replaced_extensions: shared.count_replaced_extensions(&context),
        handoff_enabled: options.handoff_enabled,
        resumes_agent: options.resumes_agent,
        uses_history: stored.is_some(),
        has_guardrails: named.as_ref().is_ok_and(|agent| !agent.0.guardrails.is_empty()),
    };
    let events = listener.queue.clone();
    let reporter = Reporter::new(context.clone(), Some(listener));
    let mut run = Run::new(open, reporter, options.input, output, call_options);
    if let Some(conversation) = options.conversation {
        run.go_on_from(conversation);
    }
    let agent = admit(registration.is_some(), callers.depth, options.has_two_commands, &context);
    let agent = agent.and(named).map(|named| {
        let active =
            ActiveAgent::new(shared.clone(), named.clone(), options.overrides.map(Arc::from));
        active.pass_checks_down(&context);
        active
    });
    let (call, ending) = Call::new(run, agent, registration);
    InvokeFuture::new(call, ending, events)
}

/// The call's context: what its origin gives, with the invocation's own options over that.
fn context_for(shared: &Shared, options: &Options) -> InvokeContextBuilder {
    let defaults = shared.defaults.load();
    let mut builder = match &options.origin {
        Origin::Runtime => shared.base.to_builder().skills(&defaults.skills),
        Origin::Parent(parent) => parent.child().skills([""; 0]).system_prompt_appendix(""),
        // A call that borrows another call's context may outlive that one.
        Origin::Supplied(given) if CallState::of(given).is_some() => {
            given.to_builder().count_towards(given.meter())
        }
        Origin::Supplied(given) => given.child(),
    };
    let mut extensions = shared.base.extensions().clone();
    if let Origin::Supplied(given) | Origin::Parent(given) = &options.origin {
        extensions.extend(given.extensions());
        if let Some(executor) = shared.base.executor() {
            builder = builder.executor(executor.clone());
        }
    }
    extensions.extend(&options.extensions);
    if let Some(id) = &options.session_id {
        builder = builder.session_id(id);
    }
    if let Some(ids) = &options.skills {
        builder = builder.skills(ids);
    }
    if let Some(appendix) = &options.appendix {
        builder = builder.system_prompt_appendix(appendix);
    }
    if let Some(token) = &options.token {
        builder = builder.cancellation_token(token.clone());
    }
    if let Some(timeout) = options.timeout {
        builder = builder.timeout(timeout);
    }
    // A call that is recovered keeps its own budget, or each recovery could lift it.
    if options.input.command != Command::Recover {
        builder = builder.budget(options.budget);
    }
    builder.runtime_hooks(&defaults.hooks).extensions(&extensions).totals(&shared.totals)
}

fn hook_source(shared: &Shared, context: &InvokeContext, origin: &Origin) -> HookSource {
    let is_the_runtimes = |hook| shared.defaults.load().hooks.contains(hook);
    if context.hooks().is_empty() {
        HookSource::None
    } else if matches!(origin, Origin::Runtime) || context.hooks().iter().all(is_the_runtimes) {
        HookSource::Runtime
    } else {
        HookSource::Own
    }
}

impl Callers {
    fn add(&mut self, context: &InvokeContext, runtime: &Arc<Shared>) {
        let Some(caller) = CallState::of(context) else { return };
        self.depth = self.depth.max(caller.depth.saturating_add(1));
        // A caller that has ended holds nothing, and waits for nobody.
        if !context.is_cancelled() {
            self.held.retain(|session| !caller.held.contains(session));
            self.held.extend_from_slice(&caller.held);
            self.runs_here |= std::ptr::addr_eq(caller.runtime.as_ptr(), Arc::as_ptr(runtime));
        }
    }
}

fn admit(
    is_registered: bool,
    depth: u8,
    has_two_commands: bool,
    context: &InvokeContext,
) -> Result<(), Failure> {
    Err(if !is_registered {
        InvokeErrorKind::ShuttingDown.because("the runtime is shutting down and takes no new calls")
    } else if depth > MAX_DEPTH {
        InvokeErrorKind::MaxDepth.because(format_args!(
            "calls are nested more than {MAX_DEPTH} deep: look for agents or tools that call each other without end"
        ))
    } else if has_two_commands {
        InvokeErrorKind::InvalidInput.because(
            "compact and invoke_turn take no edit, regenerate or recover: give that to invoke",
        )
    } else if context.deadline().is_some() && !has_clock(context) {
        InvokeErrorKind::NoExecutor.because(
            "a timeout needs a clock, and on this target only an executor has one: add one with \
             Runtime::builder().executor(..)",
        )
    } else {
        return Ok(());
    })
}
