//! Tools from the functions and methods that a program already has.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use super::{IntoToolOutput, Tool};

impl Tool {
    /// A tool from any async function or closure. Its argument is as in [`new`](Self::new).
    ///
    /// It may return a plain value, or a `Result` with any error: see [`IntoToolOutput`]. Each run
    /// gets a clone of the closure, so capture shared or large state in an `Arc`.
    ///
    /// ```
    /// # use std::sync::Arc;
    /// # use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
    /// # use invocant_core::Tool;
    /// let taken = Arc::new(AtomicU32::new(7));
    /// let ticket = Tool::from_fn("ticket", "Take a number", async move |()| taken.fetch_add(1, Relaxed));
    /// assert_eq!(futures::executor::block_on(ticket.call("{}")).unwrap().text(), "7");
    /// ```
    ///
    /// A closure that ends in `Ok(..)` must name its error: `-> Result<_, ToolError>`.
    pub fn from_fn<A, R, F>(name: impl Into<String>, description: impl Into<String>, run: F) -> Self
    where
        A: DeserializeOwned + JsonSchema,
        R: IntoToolOutput,
        // `AsyncFn` refuses a closure that changes what it captures, which would change a clone.
        F: AsyncFn(A) -> R + SendFn<A, R> + SharedCaptures,
    {
        Self::new(name, description, move |arguments| {
            let running = run.clone().start(arguments);
            async { Ok(running.await) }
        })
    }

    /// A tool from an async method of shared state: `async fn(&self, arguments)`. It may return
    /// what a [`from_fn`](Self::from_fn) may.
    ///
    /// ```
    /// # use std::sync::Arc;
    /// # use invocant_core::Tool;
    /// #[derive(serde::Deserialize, schemars::JsonSchema)]
    /// struct Item { name: String }
    ///
    /// struct Shop(Vec<&'static str>);
    ///
    /// impl Shop {
    ///     async fn sells(&self, item: Item) -> bool {
    ///         self.0.contains(&&*item.name)
    ///     }
    /// }
    ///
    /// let shop = Arc::new(Shop(vec!["tea"]));
    /// let sells = Tool::from_method("sells", "Whether we sell an item", &shop, Shop::sells);
    /// let answer = futures::executor::block_on(sells.call(r#"{"name":"tea"}"#));
    /// assert_eq!(answer.unwrap().text(), "true");
    /// ```
    pub fn from_method<S, A, R, F>(
        name: impl Into<String>,
        description: impl Into<String>,
        state: &Arc<S>,
        method: F,
    ) -> Self
    where
        S: Send + Sync + ?Sized + 'static,
        A: DeserializeOwned + JsonSchema + Send + 'static,
        R: IntoToolOutput + 'static,
        F: for<'a> Method<'a, S, A, R>,
    {
        let shared = Arc::new((state.clone(), method));
        Self::new(name, description, move |arguments| {
            let shared = shared.clone();
            async move {
                let (state, method) = &*shared;
                Ok(method.start(state, arguments).await.into_tool_output())
            }
        })
    }
}

/// A function whose future is `Send`.
///
/// Stable Rust cannot say that of the future of an `AsyncFn`, which borrows the closure. It can of
/// the one that owns the closure, which is why each run takes a clone.
pub trait SendFn<A, R>: Send + Sync + 'static {
    /// The function's future.
    type Future: Future<Output = R> + Send + 'static;

    /// Calls the function.
    fn start(self, arguments: A) -> Self::Future;
}

impl<A, R, F, Fut> SendFn<A, R> for F
where
    F: FnOnce(A) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = R> + Send + 'static,
{
    type Future = Fut;

    fn start(self, arguments: A) -> Fut {
        self(arguments)
    }
}

/// `Clone`, with a message that says what to write.
#[diagnostic::on_unimplemented(
    message = "this tool captures a value that its runs cannot share",
    label = "each run gets a clone of this closure",
    note = "put what it captures in an `Arc`: `let state = Arc::new(state);`"
)]
pub trait SharedCaptures: Clone {}

#[diagnostic::do_not_recommend]
impl<F: Clone> SharedCaptures for F {}

/// An `async fn(&S, A) -> R` whose future is `Send`.
#[diagnostic::on_unimplemented(
    message = "this is not an async method of `{S}` that a tool can call",
    note = "write it as `async fn name(&self, arguments: Arguments)`, with `()` for no arguments",
    note = "for any other shape, call it from `Tool::from_fn(.., async move |arguments| ..)`"
)]
pub trait Method<'a, S: ?Sized + 'a, A, R>: Send + Sync + 'static {
    /// The method's future.
    type Future: Future<Output = R> + Send + 'a;

    /// Calls the method.
    fn start(&self, state: &'a S, arguments: A) -> Self::Future;
}

#[diagnostic::do_not_recommend]
impl<'a, S: ?Sized + 'a, A, R, F, Fut> Method<'a, S, A, R> for F
where
    F: Fn(&'a S, A) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = R> + Send + 'a,
{
    type Future = Fut;

    fn start(&self, state: &'a S, arguments: A) -> Fut {
        self(state, arguments)
    }
}
