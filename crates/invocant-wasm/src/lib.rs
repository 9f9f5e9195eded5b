//! Runs Invocant's calls on `wasm32-unknown-unknown`, in a browser, Cloudflare's workerd or Node.
//!
//! That target has no threads, clock or sockets of its own, so a call needs its JavaScript host.
//! [`WasmExecutor`] takes tasks and timers from the host's event loop. [`fetch`] sends a request by
//! the host's `fetch`; the crate `invocant` offers it to the providers as `FetchTransport`.
//!
//! ```no_run
//! use invocant_context::InvokeContext;
//! use invocant_wasm::WasmExecutor;
//!
//! let context = InvokeContext::builder().executor(WasmExecutor::new()).build();
//! ```
//!
//! The crate builds on every target, and works only where wasm-bindgen has a JavaScript host. Its
//! futures are `Send` because the core asks for that, and panic if they do move to another thread.

// Imports run down this list and never up it.
mod executor;
mod fetch;
mod timer;

pub use executor::WasmExecutor;
pub use fetch::fetch;
