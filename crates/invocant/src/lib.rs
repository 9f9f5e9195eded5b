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

/// History and memory, kept by session.
pub mod store {
    pub use invocant_core::store::*;
    #[cfg(feature = "postgres")]
    pub use invocant_postgres::{PostgresStore, PostgresStoreBuilder};
    #[cfg(feature = "sqlite")]
    pub use invocant_sqlite::{SqliteStore, SqliteStoreBuilder};
}

#[cfg(feature = "fs")]
#[doc(inline)]
pub use invocant_fs as fs;
#[cfg(feature = "mcp")]
#[doc(inline)]
pub use invocant_mcp as mcp;
#[cfg(any(feature = "openai", feature = "anthropic"))]
#[doc(inline)]
pub use invocant_providers as providers;
#[cfg(feature = "testing")]
#[doc(inline)]
pub use invocant_testing as testing;
