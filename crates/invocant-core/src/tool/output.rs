//! What a tool can return.

use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project_lite::pin_project;
use serde::Serialize;

use crate::error::ToolError;
use crate::message::{Audio, Content, Document, Image};

/// What a tool's function can return: a string, a number, a `bool`, a `serde_json::Value`, [`Json`],
/// an [`Image`], a [`Document`], [`Audio`], [`Content`], `()`, which the model reads as "done", or a
/// `Result` of one of these with any error.
///
/// For a type of your own, wrap it in [`Json`] or implement this trait.
#[diagnostic::on_unimplemented(
    message = "a tool cannot return `{Self}`",
    label = "the model has no way to read this tool's output",
    note = "wrap a struct or a collection in `Json`: return `Json(value)` or `Ok(Json(value))`",
    note = "an error must be a `ToolError`, or implement `std::error::Error`, `Send` and `Sync`"
)]
pub trait IntoToolOutput {
    /// What the model reads.
    ///
    /// # Errors
    ///
    /// If the value stands for a failure of the tool, or cannot be converted.
    fn into_tool_output(self) -> Result<Content, ToolError>;
}

/// A tool's output that the model reads as JSON. If it cannot be serialized the tool has failed.
#[derive(Clone, Copy, Debug)]
pub struct Json<T>(pub T);

impl<T: Serialize> IntoToolOutput for Json<T> {
    fn into_tool_output(self) -> Result<Content, ToolError> {
        Ok(serde_json::to_string(&self.0)?.into())
    }
}

impl IntoToolOutput for () {
    fn into_tool_output(self) -> Result<Content, ToolError> {
        Ok("done".into())
    }
}

#[diagnostic::do_not_recommend]
impl<T: IntoToolOutput, E: Into<ToolError> + 'static> IntoToolOutput for Result<T, E> {
    fn into_tool_output(self) -> Result<Content, ToolError> {
        self.map_err(ToolError::convert)?.into_tool_output()
    }
}

macro_rules! convert_with {
    ($convert:expr; $($source:ty),*) => {$(
        impl IntoToolOutput for $source {
            fn into_tool_output(self) -> Result<Content, ToolError> {
                Ok($convert(self))
            }
        }
    )*};
}

convert_with!(Content::from; String, &str, Image, Document, Audio, Content);
convert_with!(written; serde_json::Value, bool, f32, f64);
convert_with!(written; i8, i16, i32, i64, i128, isize, u8, u16, u32, u64, u128, usize);

fn written(value: impl ToString) -> Content {
    value.to_string().into()
}

pin_project! {
    /// An `async` block in its place would hold the tool's future twice.
    pub(super) struct Converted<F> {
        #[pin]
        pub(super) future: F,
    }
}

impl<O: IntoToolOutput, F: Future<Output = Result<O, ToolError>>> Future for Converted<F> {
    type Output = Result<Content, ToolError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.project().future.poll(cx).map(|output| output?.into_tool_output())
    }
}
