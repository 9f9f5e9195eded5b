//! Invocant runs LLM agents on any async executor, each call in a context of its own.
#![cfg_attr(docsrs, feature(doc_cfg))]

pub use invocant_core::*;

/// The executor trait, its adapters, and the clock that the current call runs on.
pub mod executor {
    pub use invocant_core::executor::*;
    #[cfg(feature = "smol")]
    pub use invocant_smol::SmolExecutor;
    #[cfg(feature = "tokio")]
    pub use invocant_tokio::TokioExecutor;
}

#[cfg(feature = "testing")]
#[doc(inline)]
pub use invocant_testing as testing;
